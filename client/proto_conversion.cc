#include "client/proto_conversion.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "proto/describe.h"
#include "proto/messages.h"

namespace muster {
namespace {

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
          .leader_addresses = {addresses.begin(), addresses.end()},
          .addresses = {membership.addresses().begin(), membership.addresses().end()}};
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
