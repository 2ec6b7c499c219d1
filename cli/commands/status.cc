// `muster status`, which prints a store's jobs, their members and what they wait for, once or
// continuously.
#include <sys/ioctl.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/byte_size.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/text_table.h"
#include "base/time.h"
#include "cli/commands/commands.h"
#include "cli/flags/client_flags.h"
#include "cli/print_result.h"
#include "client/session.h"
#include "proto/attempt_result.h"
#include "proto/describe.h"
#include "proto/messages.h"

namespace muster::cli {
namespace {

constexpr absl::Duration kWatchInterval = absl::Seconds(1);

std::string Indented(absl::string_view text) {
  return absl::StrCat("  ", absl::StrReplaceAll(text, {{"\n", "\n  "}}), "\n");
}

std::string DescribeMemberState(const v1::MemberState& member) {
  const std::string when =
      member.has_since() ? " at " + FormatClock(FromProto(member.since())) : "";
  if (member.presence() == v1::LOST) return "lost" + when;
  if (member.presence() == v1::EXITED && member.waiting().empty()) return "exited" + when;
  return member.waiting().empty() ? "alive" : "waiting " + member.waiting();
}

std::string RenderAttempt(const v1::JobStatus& job) {
  const v1::AttemptState& attempt = job.attempt();
  std::string text = Indented(absl::StrCat(
      "attempt ", attempt.number(), attempt.has_ending() ? " had " : " is running with ",
      Count(attempt.world_size(), "rank"), " (run ", job.run_id(), ", ",
      Count(job.restart_count(), "restart"), ")"));
  if (attempt.has_ending())
    text += Indented(ToStatus(DescribeEnding(job.name(), attempt)).message());
  if (job.members().empty()) {
    for (const v1::MemberState& lost : attempt.lost()) text += Indented(Describe(lost));
    return text;
  }
  Table table({"ranks", "where", "state"});
  for (const v1::MemberState& member : job.members()) {
    table.Add({member.ranks(), DescribePlace(member), DescribeMemberState(member)});
  }
  return text + table.Render("    ");
}

std::string RenderTorchClients(const v1::JobStatus& job) {
  const std::string text =
      Indented(Count(job.torch_connections(), "PyTorch client") + " connected");
  if (job.torch_clients().empty()) return text;
  Table table({"ranks", "where", "state"});
  for (const v1::MemberState& client : job.torch_clients()) {
    table.Add({client.ranks().empty() ? "?" : client.ranks(), DescribePlace(client),
               DescribeMemberState(client)});
  }
  return text + table.Render("    ");
}

std::string Render(const std::string& address, const v1::StoreStatus& store,
                   const std::optional<std::string>& job_name) {
  std::string text = absl::StrCat(
      "store ", address, ": version ", Printable(store.version()), ", started ",
      absl::FormatTime("%F %T UTC", FromProto(store.started()), absl::UTCTimeZone()), "\n");
  if (const v1::Replication& replication = store.replication(); store.has_replication()) {
    const std::string state =
        replication.state().empty() ? "" : "; its state is in " + Printable(replication.state());
    if (replication.role() == v1::Replication::STANDBY) {
      return absl::StrCat(text, "it is a standby", state,
                          "\nthe active store, which has the jobs, is ",
                          Printable(replication.active()), "\n");
    }
    absl::StrAppend(&text, "it is active, with ", DescribeStandbys(replication), state, "\n");
  }
  if (store.jobs().empty()) {
    text += job_name ? absl::StrCat("it holds nothing for job ", Quoted(*job_name), "\n")
                     : "it holds no jobs\n";
  }
  for (const v1::JobStatus& job : store.jobs()) {
    absl::StrAppend(&text, "\njob ", Quoted(job.name()), ": ", Count(job.keys(), "key"), ", ",
                    FormatBytes(job.bytes()), "\n");
    if (job.has_stall()) text += Indented(ToStatus(DescribeStall(job.stall())).message());
    for (const v1::Straggler& straggler : job.stragglers()) text += Indented(Describe(straggler));
    for (const v1::Exclusion& exclusion : job.exclusions()) text += Indented(Describe(exclusion));
    for (const v1::Problem& wait : job.waits()) text += Indented(ToStatus(wait).message());
    if (job.has_attempt()) text += RenderAttempt(job);
    if (job.torch_connections() > 0) text += RenderTorchClients(job);
  }
  if (store.jobs_size() > 1) text += "\n`muster status --job NAME` lists a job's ranks\n";
  return text;
}

// Returns as many of the first lines of `text` as fit on the terminal.
std::string FitScreen(const std::string& text) {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 3 || size.ws_col == 0)
    return text;
  std::string shown;
  size_t rows = 2;
  for (const absl::string_view line : absl::StrSplit(absl::StripSuffix(text, "\n"), '\n')) {
    rows += std::max<size_t>(1, (line.size() + size.ws_col - 1) / size.ws_col);
    if (rows > size.ws_row) return shown + "(more: see `muster status`)\n";
    absl::StrAppend(&shown, line, "\n");
  }
  return shown;
}

// Shows the status whenever it changes, through outages and restarts of the store, until killed.
absl::Status WatchStatus(const Invocation& invocation, const ClientFlags& flags,
                         const v1::Request& request) {
  const bool screen = !invocation.json && IsScreen(STDOUT_FILENO);
  std::unique_ptr<Session> session;
  for (std::string last;; absl::SleepFor(kWatchInterval)) {
    if (session == nullptr) {
      MUSTER_ASSIGN_OR_RETURN(session, flags.OpenSession());
    }
    const absl::StatusOr<v1::Reply> reply =
        session->Call(request, {}, {[](const std::string& /*progress*/) {}, nullptr});
    std::string text;
    if (reply.ok()) {
      text = invocation.json ? ToJson(reply->status()) + "\n"
                             : Render(session->endpoint().ToString(), reply->status(), flags.job);
    } else if (absl::IsDataLoss(reply.status())) {
      session.reset();
      continue;
    } else if (last.empty() || !absl::IsUnavailable(reply.status())) {
      return reply.status();
    } else {
      text = invocation.json ? absl::StrCat("{\"error\":", ToJson(ToProblem(reply.status())), "}\n")
                             : Error(reply.status()).headline() + "; still trying\n";
    }
    if (screen) text = "\x1b[H\x1b[J" + FitScreen(text);
    if (text == last) continue;
    const bool needs_blank_line = !screen && !invocation.json && !last.empty();
    MUSTER_RETURN_IF_ERROR(Print(needs_blank_line ? "\n" + text : text));
    last = std::move(text);
  }
}

}  // namespace

absl::Status Status(Invocation& invocation) {
  Parser parser(invocation, {"",
                             "Shows who is in each job, who waits for what, and who is missing.\n"
                             "Without --job it covers every job, whatever MUSTER_JOB says.",
                             "muster status --watch\nmuster status --job llama --json"});
  const ClientFlags flags(parser, "the store", kInspectionTimeout);
  bool watch = false;
  parser.Switch("--watch", watch, "Keep showing it as it changes, until Ctrl-C");
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  v1::Request request;
  request.mutable_status()->set_all_jobs(!flags.job);
  if (watch) return WatchStatus(invocation, flags, request);
  MUSTER_ASSIGN_OR_RETURN(const auto session, flags.OpenSession(/*accepts_standby=*/!flags.job));
  MUSTER_ASSIGN_OR_RETURN(const v1::Reply reply, session->Call(request));
  if (const v1::Replication& replication = reply.status().replication();
      replication.role() == v1::Replication::STANDBY && replication.active().empty()) {
    return ToStatus(DescribeStandby(replication));
  }
  return Print(invocation.json ? ToJson(reply.status()) + "\n"
                               : Render(session->endpoint().ToString(), reply.status(), flags.job));
}

}  // namespace muster::cli
