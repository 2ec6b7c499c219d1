#include "client/convert.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/rank_set.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/token.h"
#include "proto/command.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/operations.h"

namespace muster {
namespace {

absl::StatusOr<uint32_t> AtLeast(int minimum, int value, absl::string_view name) {
  if (value >= minimum) return static_cast<uint32_t>(value);
  return UsageError(absl::StrCat(name, " must be at least ", minimum, ", not ", value));
}

// Returns `given`, else the number in `text`, which is the value of `variable`, if either is set.
absl::StatusOr<std::optional<int>> OrVariable(std::optional<int> given, const char* variable,
                                              const std::optional<std::string>& text) {
  if (given || !text) return given;
  MUSTER_ASSIGN_OR_RETURN(const int64_t value, ParseInteger(*text, variable, 0, INT32_MAX));
  return std::optional(static_cast<int>(value));
}

absl::StatusOr<v1::Request> MakeAttachRequest(const Variables& variables, std::optional<int> rank) {
  MUSTER_ASSIGN_OR_RETURN(
      const int64_t number,
      ParseInteger(variables.Get("MUSTER_ATTEMPT").value_or(""), "MUSTER_ATTEMPT", 1, INT64_MAX));
  if (!rank) return UsageError("MUSTER_ATTEMPT is set, but RANK is not");
  MUSTER_ASSIGN_OR_RETURN(const uint32_t position, AtLeast(0, *rank, "the rank"));
  v1::Request request;
  request.mutable_attach()->set_attempt(static_cast<uint64_t>(number));
  request.mutable_attach()->set_rank(position);
  request.mutable_attach()->set_run_id(variables.Get("MUSTER_RUN_ID").value_or(""));
  return request;
}

absl::Status FillWorld(const JoinOptions& options, std::optional<int> size, v1::World& world) {
  world.set_unit(options.sized_in_nodes ? v1::World::NODES : v1::World::RANKS);
  if (!size) {
    if (!options.sized_in_nodes && !options.world_size_min) return absl::OkStatus();
    return UsageError("a world that is elastic or sized in nodes needs `world_size`");
  }
  MUSTER_ASSIGN_OR_RETURN(const uint32_t max, AtLeast(1, *size, "the world size"));
  MUSTER_ASSIGN_OR_RETURN(const uint32_t min,
                          AtLeast(1, options.world_size_min.value_or(*size), "the minimum size"));
  world.set_min(min);
  world.set_max(max);
  MUSTER_ASSIGN_OR_RETURN(const uint32_t spares, AtLeast(0, options.spares, "the spares"));
  world.set_spares(spares);
  *world.mutable_last_call() = ToProto(options.last_call);
  world.set_source(options.world_size ? options.world_size_source : "WORLD_SIZE");
  return absl::OkStatus();
}

std::vector<std::string> OwnCommand() {
  const std::string words = ReadFile("/proc/self/cmdline").value_or("");
  if (words.empty()) return {};
  std::vector<std::string> command =
      absl::StrSplit(absl::StripSuffix(words, absl::string_view("\0", 1)), '\0');
  // The name that it was started by may be relative to a folder that it has since left.
  command.front() = "/proc/self/exe";
  return command;
}

RankReport::Presence FromProto(v1::Presence presence) {
  switch (presence) {
    case v1::ALIVE:
      return RankReport::Presence::kAlive;
    case v1::EXITED:
      return RankReport::Presence::kExited;
    case v1::LOST:
      return RankReport::Presence::kLost;
    case v1::WITHDRAWN:
      return RankReport::Presence::kWithdrawn;
    default:
      return RankReport::Presence::kNotSeen;
  }
}

std::vector<RankReport> FromProto(
    const google::protobuf::RepeatedPtrField<v1::MemberState>& states) {
  std::vector<RankReport> reports;
  for (const v1::MemberState& state : states) {
    RankReport& report = reports.emplace_back();
    report.ranks = RankSet::Parse(state.ranks()).value_or(RankSet()).ToVector();
    report.presence = FromProto(state.presence());
    report.hosts.assign(state.hosts().begin(), state.hosts().end());
    report.pid = static_cast<int>(state.pid());
    report.addresses.assign(state.addresses().begin(), state.addresses().end());
    report.text = Describe(state);
  }
  return reports;
}

}  // namespace

bool IsLaunchedWorker(const std::string& job, const Variables& variables) {
  return variables.Get("MUSTER_ATTEMPT") && variables.Get("MUSTER_JOB") == job;
}

absl::StatusOr<v1::Request> MakeJoinRequest(const JoinOptions& options, const std::string& job,
                                            const Variables& variables) {
  std::optional<int> rank = options.rank;
  std::optional<int> size = options.world_size;
  if (!options.sized_in_nodes) {
    MUSTER_ASSIGN_OR_RETURN(rank, OrVariable(rank, "RANK", variables.Get("RANK")));
    MUSTER_ASSIGN_OR_RETURN(size, OrVariable(size, "WORLD_SIZE", variables.Get("WORLD_SIZE")));
    if (IsLaunchedWorker(job, variables)) return MakeAttachRequest(variables, rank);
  }
  v1::Request request;
  v1::JoinRequest& join = *request.mutable_join();
  MUSTER_RETURN_IF_ERROR(FillWorld(options, size, *join.mutable_world()));
  MUSTER_ASSIGN_OR_RETURN(const uint32_t count, AtLeast(1, options.rank_count, "the rank count"));
  join.set_rank_count(count);
  if (rank) {
    MUSTER_ASSIGN_OR_RETURN(const uint32_t position, AtLeast(0, *rank, "the rank"));
    join.set_position(position);
  }
  join.mutable_hosts()->Assign(options.hosts.begin(), options.hosts.end());
  for (const auto& [name, value] : options.agree) (*join.mutable_agree())[name] = value;
  join.set_work(options.work);
  *join.mutable_hold_place() = ToProto(options.hold_place);
  join.set_fail_on_conflict(options.fail_on_conflict);
  join.set_best_effort(options.best_effort);
  join.set_supervises(options.supervises);
  if (options.restore) {
    v1::Roster& roster = *join.mutable_restore();
    roster.set_attempt(options.restore->attempt);
    roster.set_run_id(options.restore->run_id);
    roster.set_restart_count(static_cast<uint32_t>(options.restore->restart_count));
    for (const Roster::Node& node : options.restore->nodes) {
      v1::Roster::Node& entry = *roster.add_nodes();
      entry.set_host(node.host);
      entry.set_rank_count(static_cast<uint32_t>(node.rank_count));
    }
  }
  return request;
}

absl::Status FillCollective(std::string_view name, const CollectiveOptions& options,
                            v1::CollectiveRequest& request) {
  request.set_name(std::string(name));
  RankSet group;
  for (const int rank : options.group) {
    MUSTER_ASSIGN_OR_RETURN(const uint32_t member, AtLeast(0, rank, "a rank of the group"));
    group.Add(RankSet::Of(member));
  }
  request.set_group(group.ToString());
  if (options.root) {
    MUSTER_ASSIGN_OR_RETURN(const uint32_t root, AtLeast(0, *options.root, "the root"));
    request.set_root(root);
  }
  if (options.guest) {
    MUSTER_ASSIGN_OR_RETURN(const uint32_t rank, AtLeast(0, options.guest->rank, "the rank"));
    MUSTER_ASSIGN_OR_RETURN(const uint32_t size,
                            AtLeast(0, options.guest->world_size, "the world size"));
    request.set_rank(rank);
    request.set_world_size(size);
    request.set_world_size_source(options.guest->world_size_source);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::HelloRequest> DescribeAttempt(const ClientOptions& options) {
  constexpr const char* kAllAttempts = "MUSTER_ALL_ATTEMPTS";
  MUSTER_ASSIGN_OR_RETURN(const int64_t all,
                          ParseInteger(Env(kAllAttempts).value_or("0"), kAllAttempts, 0, 1));
  v1::HelloRequest hello;
  hello.set_all_attempts(options.all_attempts || all == 1);
  // The second is set by the torchrun backend, which holds no ranks for its workers to attach to.
  const char* variable = Env("MUSTER_ATTEMPT") ? "MUSTER_ATTEMPT" : "MUSTER_AGENT_ATTEMPT";
  std::optional<std::string> job = Env("MUSTER_JOB");
  // The backend's attempts are those of its agents' job, which is the one above its workers'.
  if (job && !Env("MUSTER_ATTEMPT")) job = std::string(absl::StripSuffix(*job, "/workers"));
  if (const auto attempt = Env(variable); attempt && job && IsPartOfJob(options.job, *job)) {
    MUSTER_ASSIGN_OR_RETURN(const int64_t number, ParseInteger(*attempt, variable, 1, INT64_MAX));
    hello.set_attempt(static_cast<uint64_t>(number));
    hello.set_run_id(Printable(Env("MUSTER_RUN_ID").value_or("")));
  }
  return hello;
}

absl::Status AddCommand(const ClientOptions& options, v1::Request& request) {
  v1::CollectiveRequest* const collective = MutableCollectiveOf(request);
  const bool as_guest = collective != nullptr && collective->has_rank();
  if (!request.has_join() && !as_guest) return absl::OkStatus();
  std::vector<std::string> words = options.command ? *options.command : OwnCommand();
  if (words.empty()) return absl::OkStatus();
  words.front() = FullPathIfFile(words.front());
  MUSTER_ASSIGN_OR_RETURN(v1::Command command, DescribeCommand(UserName(geteuid()), words));
  // It only widens what matches, so a value that is no number is no reason to fail.
  if (const auto local_rank =
          OrVariable(std::nullopt, "LOCAL_RANK", Env("LOCAL_RANK")).value_or(std::nullopt)) {
    command.set_local_rank(static_cast<uint32_t>(*local_rank));
  }
  if (as_guest) {
    command.set_rank(collective->rank());
    *collective->mutable_command() = std::move(command);
  } else {
    if (request.join().has_position()) command.set_rank(request.join().position());
    *request.mutable_join()->mutable_command() = std::move(command);
  }
  return absl::OkStatus();
}

v1::Ending ToProto(const Ending& ending) {
  v1::Ending proto;
  proto.set_outcome(v1::Ending::FAILED);
  if (ending.outcome == Ending::Outcome::kFinished) proto.set_outcome(v1::Ending::FINISHED);
  if (ending.outcome == Ending::Outcome::kResized) proto.set_outcome(v1::Ending::RESIZED);
  proto.set_last(ending.last);
  proto.set_cause(Printable(ending.cause));
  for (const std::string& detail : ending.details) proto.add_details(Printable(detail));
  return proto;
}

Membership FromProto(const v1::Membership& membership) {
  const auto& addresses = membership.leader().addresses();
  return {.rank = static_cast<int>(membership.rank()),
          .rank_count = static_cast<int>(membership.rank_count()),
          .world_size = static_cast<int>(membership.world_size()),
          .local_rank = static_cast<int>(membership.local_rank()),
          .local_world_size = static_cast<int>(membership.local_world_size()),
          .node_rank = static_cast<int>(membership.node_rank()),
          .node_count = static_cast<int>(membership.node_count()),
          .attempt = membership.attempt(),
          .run_id = membership.run_id(),
          .restart_count = static_cast<int>(membership.restart_count()),
          .leader_host = membership.leader().host(),
          .leader_addresses = {addresses.begin(), addresses.end()}};
}

AttemptState FromProto(const v1::AttemptState& state) {
  AttemptState result = {state.number(), state.version(), std::nullopt, FromProto(state.lost()),
                         static_cast<int>(state.queued())};
  if (state.has_ending()) {
    const v1::Ending& proto = state.ending();
    Ending ending = {
        Ending::Outcome::kFailed, proto.cause(), {proto.details().begin(), proto.details().end()}};
    if (proto.outcome() == v1::Ending::FINISHED) ending.outcome = Ending::Outcome::kFinished;
    if (proto.outcome() == v1::Ending::RESIZED) ending.outcome = Ending::Outcome::kResized;
    ending.last = proto.last();
    ending.abandoned = proto.abandoned();
    result.ending = std::move(ending);
  }
  if (state.has_notice()) result.notice = ToError(state.notice()).Text();
  return result;
}

Diagnosis FromProto(const v1::Problem& problem) {
  return {static_cast<int>(problem.expected()),
          static_cast<int>(problem.arrived()),
          FromProto(problem.missing()),
          {problem.missing_keys().begin(), problem.missing_keys().end()},
          problem.queued()};
}

}  // namespace muster
