// `muster logs`, which prints a worker's output. The store fetches it from that worker's launcher.
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/byte_size.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/time.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"
#include "discovery/store_locator.h"
#include "proto/messages.h"

namespace muster::cli {
namespace {

constexpr absl::Duration kLogsTimeout = absl::Seconds(15);

// Returns `bytes` without colours, and with every control character escaped but for white space.
std::string ForTerminal(absl::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t end = std::min(bytes.find_first_of("\n\r\t\x1b"), bytes.size() - 1);
    const bool is_space = absl::string_view("\n\r\t").find(bytes[end]) != absl::string_view::npos;
    const size_t last =
        bytes.substr(end, 2) == "\x1b[" ? bytes.find_first_not_of("0123456789;", end + 2) : end;
    const bool is_colour = last > end && last < bytes.size() && bytes[last] == 'm';
    text += Printable(bytes.substr(0, is_space || is_colour ? end : end + 1));
    if (is_space) text += bytes[end];
    bytes.remove_prefix((is_colour ? last : end) + 1);
  }
  return text;
}

class LogReader {
 public:
  LogReader(const ClientFlags& flags, std::unique_ptr<Session> session, v1::LogsRequest request,
            bool as_json)
      : flags_(flags),
        session_(std::move(session)),
        stays_in_attempt_(request.attempt() != 0),
        request_(std::move(request)),
        as_json_(as_json) {}

  // Prints what is new in the attempt's output.
  absl::Status PrintMore() {
    MUSTER_ASSIGN_OR_RETURN(const v1::WorkerOutput output, Fetch());
    return Show(output);
  }

  // Goes on printing until the attempt is over or, if none was named, until the run is.
  absl::Status Follow() {
    while (!(stays_in_attempt_ && is_complete_)) {
      absl::SleepFor(kFollowInterval);
      // What is printed after this is the attempt's last output, if the attempt is found to be
      // over.
      const absl::StatusOr<v1::JobHistory> history = LookUpRun();
      // A store that a node hosts goes when the job ends.
      if (!history.ok())
        return is_complete_ && absl::IsUnavailable(history.status()) ? StopWithStore()
                                                                     : history.status();
      const bool had_ended = is_complete_;
      if (!is_complete_) MUSTER_RETURN_IF_ERROR(PrintMoreIfKept());
      if (run_id_.empty()) run_id_ = history->run_id();
      if (history->run_id() != run_id_) return absl::OkStatus();
      if (history->attempts(0).number() > request_.attempt()) {
        if (stays_in_attempt_) return absl::OkStatus();
        request_.set_attempt(request_.attempt() + 1);
        request_.set_offset(0);
        is_complete_ = false;
        PrintInfo(absl::StrCat("attempt ", request_.attempt(), " has started"));
      } else if (had_ended && history->result() != v1::AttemptRecord::RUNNING &&
                 history->result() != v1::AttemptRecord::UNKNOWN) {
        return absl::OkStatus();
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<v1::WorkerOutput> Fetch() {
    v1::Request request;
    *request.mutable_logs() = request_;
    MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, session_->Call(request));
    return reply.output();
  }

  absl::Status Show(const v1::WorkerOutput& output) {
    if (output.offset() > request_.offset()) {
      PrintWarning(absl::StrCat("left out ", FormatBytes(output.offset() - request_.offset()),
                                " that the launcher on ", Printable(output.host()),
                                " no longer has"));
    }
    const bool is_first = !has_shown_;
    has_shown_ = true;
    request_.set_attempt(output.attempt());
    request_.set_offset(output.offset() + output.data().size());
    is_complete_ = output.is_complete();
    if (as_json_)
      return is_first || is_complete_ || !output.data().empty() ? Print(ToJson(output) + "\n")
                                                                : absl::OkStatus();
    return Print(isatty(STDOUT_FILENO) != 0 ? ForTerminal(output.data()) : output.data());
  }

  // Is like PrintMore(), but gives the attempt up if its launcher has gone or it lacks the rank.
  absl::Status PrintMoreIfKept() {
    const absl::StatusOr<v1::WorkerOutput> output = Fetch();
    if (output.ok()) return Show(*output);
    const v1::Problem::Code code = ToProblem(output.status()).code();
    // The launcher may be out of contact only for a while, and LookUpRun() deals with the store.
    if (code == v1::Problem::TIMED_OUT || discovery::StoreWentAway(output.status()) ||
        Now() < reconnected_at_ + flags_.timeout) {
      if (const std::string reason = Error(output.status()).headline();
          std::exchange(shown_wait_, reason) != reason)
        PrintWaiting(reason);
      return absl::OkStatus();
    }
    if (stays_in_attempt_ || (code != v1::Problem::PEER_FAILED && code != v1::Problem::INVALID))
      return output.status();
    PrintWarning(Error(output.status()).headline());
    is_complete_ = true;
    return absl::OkStatus();
  }

  // If the store has moved or has lost its state, this finds it again, and waits for it to learn of
  // the job from the launchers.
  absl::StatusOr<v1::JobHistory> LookUpRun() {
    v1::Request request;
    request.mutable_history()->set_last(1);
    const absl::Time deadline =
        Now() + (is_complete_ ? kProgressInterval : flags_.timeout + kSilenceLimit);
    while (true) {
      const absl::StatusOr<v1::Reply> reply =
          session_->Call(request, kProgressInterval, {[](const std::string&) {}, nullptr});
      if (reply.ok() && !reply->history().attempts().empty()) return reply->history();
      if (!reply.ok() && Now() >= deadline) return reply.status();
      if (Now() >= deadline) return Failure("the job's store no longer knows of its run");
      absl::SleepFor(kFollowInterval);
      reconnected_at_ = Now();
      if (auto reopened = flags_.OpenSession(); reopened.ok()) session_ = *std::move(reopened);
    }
  }

  static absl::Status StopWithStore() {
    PrintInfo("the worker has exited, and the store is gone");
    return absl::OkStatus();
  }

  const ClientFlags& flags_;
  std::unique_ptr<Session> session_;
  const bool stays_in_attempt_;
  // Its attempt and offset say what to print next.
  v1::LogsRequest request_;
  const bool as_json_;
  std::string run_id_;
  absl::Time reconnected_at_ = absl::InfinitePast();
  std::string shown_wait_;
  bool has_shown_ = false;
  // Whether no more will be printed of the attempt.
  bool is_complete_ = false;
};

}  // namespace

absl::Status Logs(Invocation& invocation) {
  Parser parser(
      invocation,
      {"",
       "Prints the latest stdout and stderr of one worker of a job that `muster run` is\n"
       "running. The job needs no flags for that.",
       "muster logs --job llama --rank 17\nmuster logs --job llama --rank 17 --attempt 2\n"
       "muster logs --job llama --rank 0 --follow"});
  const ClientFlags flags(parser, "the output", kLogsTimeout);
  std::optional<int> rank;
  std::optional<int> attempt;
  bool follow = false;
  parser.Integer("--rank", rank, 0, INT32_MAX, "The worker's rank");
  parser.Integer("--attempt", attempt, 1, INT32_MAX,
                 "As `muster history` numbers them (default: the latest)");
  parser.Switch("-f,--follow", follow,
                "Keep printing until the job ends, or the attempt if one is given");
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  if (!rank)
    return UsageError("`logs` needs --rank").Hint("`muster status --job NAME` lists a job's ranks");
  v1::LogsRequest request;
  request.set_rank(static_cast<uint32_t>(*rank));
  request.set_attempt(static_cast<uint64_t>(attempt.value_or(0)));
  request.set_follows(follow);
  MUSTER_ASSIGN_OR_RETURN(auto session, flags.OpenSession());
  LogReader reader(flags, std::move(session), std::move(request), invocation.json);
  MUSTER_RETURN_IF_ERROR(reader.PrintMore());
  return follow ? reader.Follow() : absl::OkStatus();
}

}  // namespace muster::cli
