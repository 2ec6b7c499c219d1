#include "proto/validate.h"

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "base/time.h"
#include "proto/messages.h"
#include "proto/operations.h"

namespace muster {
namespace {

using Strings = google::protobuf::RepeatedPtrField<std::string>;

constexpr size_t kClientIdBytesMin = 16;
constexpr size_t kClientIdBytesMax = 64;
// This is enough to list every rank of the largest job singly.
constexpr size_t kRankListBytesMax = size_t{8} * kWorldSizeMax;

absl::Status CheckSize(absl::string_view what, size_t bytes, size_t limit) {
  if (bytes <= limit) return absl::OkStatus();
  return Error(
      absl::StatusCode::kResourceExhausted,
      absl::StrCat(what, " has ", bytes, " bytes, over the limit of ", FormatBytes(limit)));
}

absl::Status CheckCount(absl::string_view what, uint64_t count, uint64_t limit) {
  if (count <= limit) return absl::OkStatus();
  return Error(absl::StatusCode::kResourceExhausted,
               absl::StrCat(what, " is ", count, ", over the limit of ", limit));
}

absl::Status CheckKey(const std::string& key) { return ValidateKeySize(key.size()); }

absl::Status CheckValue(const std::string& value) { return ValidateValueSize(value.size()); }

absl::Status CheckHosts(const Strings& hosts) {
  for (const std::string& host : hosts) MUSTER_RETURN_IF_ERROR(ValidateName("host name", host));
  return CheckCount("the number of hosts", static_cast<uint64_t>(hosts.size()), kWorldSizeMax);
}

absl::Status CheckKeyCount(int count) {
  return CheckCount("the number of keys", static_cast<uint64_t>(count), kKeysPerRequestMax);
}

absl::Status CheckKeys(const Strings& keys) {
  for (const std::string& key : keys) MUSTER_RETURN_IF_ERROR(CheckKey(key));
  return CheckKeyCount(keys.size());
}

absl::Status CheckDuration(absl::string_view what, absl::Duration duration) {
  if (duration >= absl::ZeroDuration() && duration <= kTimeoutMax) return absl::OkStatus();
  return UsageError(absl::StrCat(what, " must be from 0s to ", DescribeDuration(kTimeoutMax),
                                 ", not ", absl::FormatDuration(duration)));
}

absl::Status CheckMessage(const v1::HelloRequest& hello) {
  if (hello.protocol() != 0 && hello.protocol() != kProtocolVersion) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 absl::StrCat("this client speaks version ", hello.protocol(),
                              " of muster's protocol, and the store version ", kProtocolVersion))
        .Hint("run the same release of muster everywhere");
  }
  const size_t id_bytes = hello.client_id().size();
  if (id_bytes < kClientIdBytesMin || id_bytes > kClientIdBytesMax) {
    return UsageError(absl::StrCat("client_id must have ", kClientIdBytesMin, " to ",
                                   kClientIdBytesMax, " bytes, not ", id_bytes));
  }
  MUSTER_RETURN_IF_ERROR(CheckCount("the number of addresses",
                                    static_cast<uint64_t>(hello.process().addresses_size()),
                                    kAddressesMax));
  for (const std::string& address : hello.process().addresses()) {
    if (!Ip::Parse(address)) return UsageError(Quoted(address) + " is not an IP address");
  }
  MUSTER_RETURN_IF_ERROR(ValidateName("run id", hello.run_id()));
  return ValidateName("host name", hello.process().host());
}

absl::Status CheckMessage(const v1::SetRequest& set) {
  for (const v1::Entry& entry : set.entries()) {
    MUSTER_RETURN_IF_ERROR(CheckKey(entry.key()));
    MUSTER_RETURN_IF_ERROR(CheckValue(entry.value()));
  }
  return CheckKeyCount(set.entries_size());
}

absl::Status CheckCommand(const v1::Command& command) {
  MUSTER_RETURN_IF_ERROR(CheckSize("the command's digest", command.digest().size(), kNameBytesMax));
  return CheckCount("the command's count of numbers", static_cast<uint64_t>(command.numbers_size()),
                    kCommandNumbersMax);
}

absl::Status CheckMessage(const v1::CollectiveRequest& collective) {
  MUSTER_RETURN_IF_ERROR(CheckCommand(collective.command()));
  if (collective.name().empty()) return UsageError("the collective's name is empty");
  MUSTER_RETURN_IF_ERROR(ValidateName("collective's name", collective.name()));
  MUSTER_RETURN_IF_ERROR(ValidateName("size's source", collective.world_size_source()));
  MUSTER_RETURN_IF_ERROR(CheckSize("the group", collective.group().size(), kRankListBytesMax));
  MUSTER_RETURN_IF_ERROR(CheckCount(
      "the number of values", static_cast<uint64_t>(collective.values_size()), kWorldSizeMax));
  for (const std::string& value : collective.values()) MUSTER_RETURN_IF_ERROR(CheckValue(value));
  return CheckCount("the world size", collective.world_size(), kWorldSizeMax);
}

absl::Status CheckRestore(const v1::JoinRequest& join) {
  const v1::Roster& roster = join.restore();
  if (!join.supervises() || join.world().unit() != v1::World::NODES || !join.has_position() ||
      join.position() >= static_cast<uint32_t>(roster.nodes_size()) || roster.attempt() == 0) {
    return UsageError("a restore needs `supervises`, an attempt, and a position among its nodes");
  }
  uint64_t ranks = 0;
  for (const v1::Roster::Node& node : roster.nodes()) {
    MUSTER_RETURN_IF_ERROR(ValidateName("host name", node.host()));
    if (node.rank_count() == 0) return UsageError("a node of the roster has no ranks");
    ranks += node.rank_count();
  }
  MUSTER_RETURN_IF_ERROR(ValidateName("run id", roster.run_id()));
  if (Printable(roster.run_id()) != roster.run_id())
    return UsageError("the run id is not plain text");
  return CheckCount("the number of ranks", ranks, kWorldSizeMax);
}

absl::Status CheckPlace(const v1::NodeReport& report) {
  const v1::AttemptInfo& attempt = report.attempt();
  const v1::NodeReport::Place& place = report.place();
  const absl::Duration lease = FromProto(attempt.lease());
  if (attempt.run_id().empty() || attempt.number() == 0 || attempt.world_size() > kWorldSizeMax ||
      attempt.node_count() > attempt.world_size() || place.node_rank() >= attempt.node_count() ||
      place.rank_count() == 0 ||
      uint64_t{place.rank()} + place.rank_count() > attempt.world_size() ||
      lease < kSilenceLimitMin || lease > kTimeoutMax) {
    return UsageError("the report's place does not fit its attempt");
  }
  return absl::OkStatus();
}

absl::Status CheckMessage(const v1::NodeReport& report) {
  MUSTER_RETURN_IF_ERROR(CheckCount(
      "the number of exclusions", static_cast<uint64_t>(report.exclusions_size()), kExclusionsMax));
  size_t exclusion_bytes = 0;
  for (const v1::Exclusion& exclusion : report.exclusions()) {
    MUSTER_RETURN_IF_ERROR(ValidateName("host name", exclusion.host()));
    exclusion_bytes += exclusion.ByteSizeLong();
  }
  // Those and the two sets of nodes grow with the job. The store passes the rest on to every
  // member.
  MUSTER_RETURN_IF_ERROR(CheckSize("the report",
                                   report.ByteSizeLong() - report.finished_nodes().size() -
                                       report.dead_nodes().size() - exclusion_bytes,
                                   2 * kTextBytesMax));
  for (const std::string* name :
       {&report.attempt().run_id(), &report.launch_id(), &report.contact().network(),
        &report.contact().address(), &report.contact().bound_address(), &report.world().source()}) {
    MUSTER_RETURN_IF_ERROR(ValidateName("report's name", *name));
  }
  if (Printable(report.attempt().run_id()) != report.attempt().run_id())
    return UsageError("the run id is not plain text");
  if (report.work().size() > kWorkBytesMax) return UsageError("a report's `work` is too long");
  if (!v1::NodeReport::Workers_IsValid(report.workers()))
    return UsageError("the workers' state is unknown");
  MUSTER_RETURN_IF_ERROR(CheckDuration("the last word's age", FromProto(report.last_word_age())));
  for (const std::string* set :
       {&report.exited_ranks(), &report.finished_nodes(), &report.dead_nodes(),
        &report.stall().culprits(), &report.stall().waiting(), &report.killed_ranks()}) {
    MUSTER_RETURN_IF_ERROR(CheckSize("a list of ranks", set->size(), kRankListBytesMax));
    MUSTER_RETURN_IF_ERROR(RankSet::Parse(*set).status());
  }
  if (report.kept_output_size() > kKeptOutputAttemptsMax)
    return UsageError("the report lists the output of too many attempts");
  MUSTER_RETURN_IF_ERROR(CheckDuration("the stall's length", FromProto(report.stalled_for())));
  return report.has_place() ? CheckPlace(report) : absl::OkStatus();
}

absl::Status CheckLauncher(const v1::JoinRequest& join) {
  if (join.launcher().protocol() != kLauncherProtocolVersion) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 absl::StrCat("this launcher speaks version ", join.launcher().protocol(),
                              " of the launchers' protocol, and the store version ",
                              kLauncherProtocolVersion))
        .Hint("run the same release of muster on every node and for the store");
  }
  if (!join.supervises() || join.world().unit() != v1::World::NODES || join.has_restore() ||
      join.world().min() == 0 || join.best_effort() || join.launcher().report().from_keeper()) {
    return UsageError("a launcher joins with `supervises` and a world sized in nodes");
  }
  MUSTER_RETURN_IF_ERROR(CheckSize(
      "the launcher's part of the join",
      join.launcher().ByteSizeLong() - join.launcher().report().ByteSizeLong(), kTextBytesMax));
  MUSTER_RETURN_IF_ERROR(CheckDuration("the launcher's age", FromProto(join.launcher().age())));
  return CheckMessage(join.launcher().report());
}

absl::Status CheckMessage(const v1::JoinRequest& join) {
  if (join.has_launcher()) MUSTER_RETURN_IF_ERROR(CheckLauncher(join));
  const v1::World& world = join.world();
  if (!v1::World::Unit_IsValid(world.unit())) return UsageError("the world's unit is unknown");
  if (world.max() != 0 && (world.min() == 0 || world.min() > world.max())) {
    return UsageError(absl::StrCat("the world's minimum must be from 1 to its maximum of ",
                                   world.max(), ", not ", world.min()));
  }
  MUSTER_RETURN_IF_ERROR(
      CheckCount("the world size", std::max(world.min(), world.max()), kWorldSizeMax));
  MUSTER_RETURN_IF_ERROR(CheckCount("the number of ranks", join.rank_count(), kWorldSizeMax));
  MUSTER_RETURN_IF_ERROR(ValidateName("size's source", world.source()));
  MUSTER_RETURN_IF_ERROR(CheckDuration("the last call", FromProto(world.last_call())));
  MUSTER_RETURN_IF_ERROR(CheckDuration("hold_place", FromProto(join.hold_place())));
  MUSTER_RETURN_IF_ERROR(CheckHosts(join.hosts()));
  MUSTER_RETURN_IF_ERROR(CheckCommand(join.command()));
  if (join.has_restore()) MUSTER_RETURN_IF_ERROR(CheckRestore(join));
  if (join.work().size() > kWorkBytesMax) return UsageError("a join's `work` is too long");
  size_t agreed_bytes = 0;
  for (const auto& [name, value] : join.agree()) {
    agreed_bytes += name.size() + value.size();
    if (agreed_bytes <= kTextBytesMax && (!IsUtf8(name) || !IsUtf8(value))) {
      return UsageError(Quoted(name) + " is not UTF-8 text");
    }
  }
  return CheckSize("the list of agreed settings", agreed_bytes, kTextBytesMax);
}

absl::Status CheckMessage(const v1::EndRequest& end) {
  const v1::Ending& ending = end.ending();
  if (ending.outcome() == v1::Ending::OUTCOME_UNSPECIFIED ||
      !v1::Ending::Outcome_IsValid(ending.outcome())) {
    return UsageError("the attempt's outcome is missing or unknown");
  }
  return CheckSize("the cause", ending.ByteSizeLong(), kTextBytesMax);
}

absl::Status CheckMessage(const v1::CompareSetRequest& compare_set) {
  return CheckValue(compare_set.desired());
}

absl::Status CheckMessage(const v1::TorchPortRequest& torch_port) {
  if (torch_port.rank_zero().addresses_size() > 0) {
    return UsageError("`rank_zero` takes no addresses");
  }
  return ValidateName("host name", torch_port.rank_zero().host());
}

absl::Status CheckMessage(const v1::AttachRequest& attach) {
  return ValidateName("run id", attach.run_id());
}

absl::Status CheckMessage(const v1::StacksRequest& stacks) {
  MUSTER_RETURN_IF_ERROR(CheckSize("the list of ranks", stacks.ranks().size(), kTextBytesMax));
  return RankSet::Parse(stacks.ranks()).status();
}

absl::Status CheckMessage(const v1::StacksAnswer& answer) {
  return CheckSize("the list of stacks", answer.ByteSizeLong(), kStacksBytesMax);
}

absl::Status CheckMessage(const v1::RenewRequest& renew) {
  return CheckSize("the exclusion", renew.exclusion().ByteSizeLong(), kTextBytesMax);
}

absl::Status CheckMessage(const v1::ExcludeRequest& exclude) {
  if (exclude.hosts().empty()) return UsageError("no host is given");
  for (const std::string& host : exclude.hosts())
    MUSTER_RETURN_IF_ERROR(ValidateName("host name", host));
  return CheckCount("the number of hosts", static_cast<uint64_t>(exclude.hosts_size()),
                    kExclusionsMax);
}

absl::Status CheckMessage(const v1::LogsAnswer& answer) {
  return CheckSize("the output", answer.ByteSizeLong(), 2 * kKeptOutputBytes);
}

absl::Status CheckMessage(const v1::Problem& notice) {
  return CheckSize("the notice", notice.ByteSizeLong(), kTextBytesMax);
}

// Checks the fields that mean the same in every message that has them. A message that needs more
// than this also has an overload of CheckMessage() above.
template <typename Message>
absl::Status CheckUsualFields(const Message& message) {
  if constexpr (requires { message.key(); }) MUSTER_RETURN_IF_ERROR(CheckKey(message.key()));
  if constexpr (requires { message.keys(); }) MUSTER_RETURN_IF_ERROR(CheckKeys(message.keys()));
  if constexpr (requires { message.value(); }) MUSTER_RETURN_IF_ERROR(CheckValue(message.value()));
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateName(absl::string_view what, absl::string_view name) {
  if (name.size() > kNameBytesMax) {
    return CheckSize(absl::StrCat("the ", what), name.size(), kNameBytesMax);
  }
  if (IsUtf8(name)) return absl::OkStatus();
  return UsageError(absl::StrCat("the ", what, " ", Quoted(name), " is not UTF-8 text"));
}

absl::Status ValidateRequestSize(size_t bytes) {
  return CheckSize("the request", bytes, kRequestBytesMax);
}

absl::Status ValidateKeySize(size_t bytes) {
  if (bytes == 0) return UsageError("the key is empty");
  return CheckSize("the key", bytes, kKeyBytesMax);
}

absl::Status ValidateValueSize(size_t bytes) {
  return CheckSize("the value", bytes, kValueBytesMax);
}

absl::Status Validate(const v1::Request& request) {
  MUSTER_RETURN_IF_ERROR(ValidateName("job name", JobOf(request)));
  MUSTER_RETURN_IF_ERROR(CheckDuration("the timeout", TimeoutOf(request)));
  MUSTER_RETURN_IF_ERROR(CheckDuration("the time waited", FromProto(request.waited())));
  if (request.op_case() == v1::Request::OP_NOT_SET) {
    return UsageError("the request holds no operation that this store knows")
        .Hint("if the client is newer than the store, upgrade the store");
  }
  const absl::Status fields = VisitOperation(request, [](const auto& message) {
    MUSTER_RETURN_IF_ERROR(CheckUsualFields(message));
    if constexpr (requires { CheckMessage(message); }) return CheckMessage(message);
    return absl::OkStatus();
  });
  // The size of the whole comes last, because the limit of a field says more.
  return fields.ok() ? ValidateRequestSize(request.ByteSizeLong()) : fields;
}

}  // namespace muster
