#include "client/build_requests.h"

#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "base/rank_set.h"
#include "base/this_host.h"
#include "base/token.h"
#include "proto/command.h"
#include "proto/messages.h"
#include "proto/operations.h"

namespace muster {
namespace {

absl::StatusOr<uint32_t> RequireAtLeast(int minimum, int value, absl::string_view name) {
  if (value >= minimum) return static_cast<uint32_t>(value);
  return UsageError(absl::StrCat(name, " must be at least ", minimum, ", not ", value));
}

// Returns `given`, else the number in `text`, which is the value of `variable`, if either is set.
absl::StatusOr<std::optional<int>> GivenOrVariable(std::optional<int> given, const char* variable,
                                                   const std::optional<std::string>& text) {
  if (given || !text || absl::StripAsciiWhitespace(*text).empty()) return given;
  MUSTER_ASSIGN_OR_RETURN(const int64_t value, ParseInteger(*text, variable, 0, INT32_MAX));
  return std::optional(static_cast<int>(value));
}

absl::StatusOr<v1::Request> MakeAttachRequest(const Variables& variables, std::optional<int> rank) {
  MUSTER_ASSIGN_OR_RETURN(
      const int64_t number,
      ParseInteger(variables.Get("MUSTER_ATTEMPT").value_or(""), "MUSTER_ATTEMPT", 1, INT64_MAX));
  if (!rank) return UsageError("MUSTER_ATTEMPT is set, but RANK is not");
  MUSTER_ASSIGN_OR_RETURN(const uint32_t position, RequireAtLeast(0, *rank, "the rank"));
  v1::Request request;
  request.mutable_attach()->set_attempt(static_cast<uint64_t>(number));
  request.mutable_attach()->set_rank(position);
  request.mutable_attach()->set_run_id(variables.Get("MUSTER_RUN_ID").value_or(""));
  return request;
}

absl::Status FillWorld(const JoinOptions& options, std::optional<int> size, v1::World& world) {
  world.set_unit(options.sized_in_nodes ? v1::World::NODES : v1::World::RANKS);
  const bool is_from_variable = size && !options.world_size;
  if (!size) size = options.world_size_min;
  // The store then uses its default size, or refuses the request.
  if (!size) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(const uint32_t max, RequireAtLeast(1, *size, "the world size"));
  MUSTER_ASSIGN_OR_RETURN(
      const uint32_t min,
      RequireAtLeast(1, options.world_size_min.value_or(*size), "the minimum size"));
  world.set_min(min);
  world.set_max(max);
  MUSTER_ASSIGN_OR_RETURN(const uint32_t spares, RequireAtLeast(0, options.spares, "the spares"));
  world.set_spares(spares);
  *world.mutable_last_call() = ToProto(options.last_call);
  world.set_source(is_from_variable ? "WORLD_SIZE" : options.world_size_source);
  return absl::OkStatus();
}

// Returns this process's program and arguments, or nothing if they cannot be read.
std::vector<std::string> OwnCommand() {
  const std::string words = ReadFile("/proc/self/cmdline").value_or("");
  if (words.empty()) return {};
  std::vector<std::string> command =
      absl::StrSplit(absl::StripSuffix(words, absl::string_view("\0", 1)), '\0');
  // argv[0] may be relative to a working directory that the process has since left.
  command.front() = "/proc/self/exe";
  return command;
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
    MUSTER_ASSIGN_OR_RETURN(rank, GivenOrVariable(rank, "RANK", variables.Get("RANK")));
    if (IsLaunchedWorker(job, variables)) return MakeAttachRequest(variables, rank);
    MUSTER_ASSIGN_OR_RETURN(size, GivenOrVariable(size, "WORLD_SIZE", variables.Get("WORLD_SIZE")));
  }
  v1::Request request;
  v1::JoinRequest& join = *request.mutable_join();
  MUSTER_RETURN_IF_ERROR(FillWorld(options, size, *join.mutable_world()));
  MUSTER_ASSIGN_OR_RETURN(const uint32_t count,
                          RequireAtLeast(1, options.rank_count, "the rank count"));
  join.set_rank_count(count);
  if (rank) {
    MUSTER_ASSIGN_OR_RETURN(const uint32_t position, RequireAtLeast(0, *rank, "the rank"));
    join.set_position(position);
  }
  join.mutable_hosts()->Assign(options.hosts.begin(), options.hosts.end());
  join.mutable_listed_as()->Assign(options.listed_as.begin(), options.listed_as.end());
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
    MUSTER_ASSIGN_OR_RETURN(const uint32_t member, RequireAtLeast(0, rank, "a rank of the group"));
    group.Add(RankSet::Of(member));
  }
  request.set_group(group.ToString());
  if (options.root) {
    MUSTER_ASSIGN_OR_RETURN(const uint32_t root, RequireAtLeast(0, *options.root, "the root"));
    request.set_root(root);
  }
  if (options.guest) {
    MUSTER_ASSIGN_OR_RETURN(const uint32_t rank,
                            RequireAtLeast(0, options.guest->rank, "the rank"));
    MUSTER_ASSIGN_OR_RETURN(const uint32_t size,
                            RequireAtLeast(0, options.guest->world_size, "the world size"));
    request.set_rank(rank);
    request.set_world_size(size);
    request.set_world_size_source(options.guest->world_size_source);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::HelloRequest> MakeAttemptFields(const ClientOptions& options) {
  constexpr const char* kAllAttempts = "MUSTER_ALL_ATTEMPTS";
  MUSTER_ASSIGN_OR_RETURN(const int64_t all,
                          ParseInteger(Env(kAllAttempts).value_or("0"), kAllAttempts, 0, 1));
  v1::HelloRequest hello;
  hello.set_all_attempts(options.all_attempts || all == 1);
  // `muster run` sets MUSTER_ATTEMPT. muster's rendezvous backend for torchrun sets
  // MUSTER_AGENT_ATTEMPT instead, because it holds no ranks that its workers could attach to.
  const char* variable = Env("MUSTER_ATTEMPT") ? "MUSTER_ATTEMPT" : "MUSTER_AGENT_ATTEMPT";
  std::optional<std::string> job = Env("MUSTER_JOB");
  // Under that backend, the attempts belong to the agents' job NAME, and the workers' job is
  // NAME/workers.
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
  // The local rank only lets more commands match, so a malformed value is ignored.
  if (const auto local_rank =
          GivenOrVariable(std::nullopt, "LOCAL_RANK", Env("LOCAL_RANK")).value_or(std::nullopt)) {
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

}  // namespace muster
