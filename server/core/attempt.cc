#include "server/core/attempt.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/text.h"
#include "base/time.h"
#include "proto/describe.h"
#include "proto/problem.h"

namespace muster::core {

Attempt::Attempt(Context& context, Account& account, Charter charter,
                 const std::vector<Member>& members, std::function<void()> may_be_replaced)
    : context_(context),
      charter_(std::move(charter)),
      may_be_replaced_(std::move(may_be_replaced)),
      started_(context.now),
      rounds_(context, account, charter_.job, charter_.serial,
              [this](const RankSet& ranks, RollCall& roll) { Explain(ranks, roll); }) {
  for (const Member& member : members) {
    members_.emplace(member.place.rank, member);
    if (member.presence == v1::NOT_SEEN) absent_.Add(member.ranks());
    world_size_ += member.place.rank_count;
    node_count_ = std::max(node_count_, member.place.node_rank + 1);
  }
  MakeRows();
}

const Member& Attempt::MemberAt(uint32_t rank) const {
  return std::prev(members_.upper_bound(rank))->second;
}

v1::Membership Attempt::MembershipOf(const RankSet& ranks) const {
  const Place& place = MemberAt(ranks.first()).place;
  v1::Membership membership;
  membership.set_attempt(charter_.number);
  membership.set_run_id(charter_.run_id);
  membership.set_restart_count(charter_.restart_count);
  membership.set_rank(ranks.first());
  membership.set_rank_count(ranks.size());
  membership.set_world_size(world_size_);
  membership.set_local_rank(place.local_rank + ranks.first() - place.rank);
  membership.set_local_world_size(place.local_world_size);
  membership.set_node_rank(place.node_rank);
  membership.set_node_count(node_count_);
  *membership.mutable_leader() = MemberAt(0).client->process();
  membership.set_torch_prefix(charter_.torch_prefix);
  membership.set_token(context_.options.member_token);
  return membership;
}

bool Attempt::HasStake(const Member& member) const {
  return member.presence == v1::ALIVE && !member.client->stopping() &&
         (running() || held_places_.contains(member.place.rank));
}

std::optional<v1::Problem> Attempt::Refusal(uint32_t rank) const {
  const Member& member = MemberAt(rank);
  if (member.presence == v1::LOST && !member.supervises) {
    return MakeProblem(
        v1::Problem::PEER_FAILED,
        absl::StrCat("attempt ", charter_.number, " of job ", Quoted(charter_.job), " dropped ",
                     member.ranks().Describe(), " at ", FormatClock(*member.gone_since)),
        {absl::StrCat("the store had lost contact with its process (",
                      Describe(member.client->process()), ")")},
        "join again to take part in the next attempt");
  }
  if (!running()) return DescribeEnding(charter_.job, State());
  if (member.presence == v1::EXITED) {
    return MakeProblem(v1::Problem::PEER_FAILED,
                       absl::StrCat("rank ", rank, " has left attempt ", charter_.number,
                                    " of job ", Quoted(charter_.job)));
  }
  return std::nullopt;
}

void Attempt::Watch(const Call& call, uint64_t seen_version, absl::Duration timeout) {
  // An attempt that has ended may be destroyed at any time, so nothing may wait in it.
  if (seen_version < version_ || !running()) return call.Answer(StateReply());
  const uint64_t id = ++watcher_serial_;
  Timer deadline = context_.timers.At(call.started() + timeout, [this, id] {
    watchers_.extract(id).mapped().call.Answer(StateReply());
  });
  watchers_.emplace(id, Watcher{call, std::move(deadline)});
  call.Park({nullptr, [this, id] { watchers_.erase(id); }});
}

void Attempt::Changed() {
  ++version_;
  row_.Touch();
  state_reply_.reset();
  for (const auto& [id, watcher] : watchers_) watcher.call.Answer(StateReply());
  watchers_.clear();
}

SharedReply Attempt::StateReply() {
  if (state_reply_ == nullptr) {
    auto reply = std::make_shared<v1::Reply>();
    *reply->mutable_attempt() = State();
    state_reply_ = std::move(reply);
  }
  return state_reply_;
}

void Attempt::Attach(uint32_t rank, const ClientPtr& client) { attached_.emplace(rank, client); }

void Attempt::Detach(uint32_t rank, const Client& client) {
  const auto [begin, end] = attached_.equal_range(rank);
  const auto it = std::find_if(
      begin, end, [&client](const auto& entry) { return entry.second.get() == &client; });
  if (it != end) attached_.erase(it);
}

void Attempt::ReportExit(uint32_t rank) {
  reported_exits_.emplace(rank, context_.now);
  Touch(MemberAt(rank));
  MarkGone(RankSet::Of(rank));
}

void Attempt::Remove(uint32_t rank, v1::Presence how) {
  Member& member = MutableMemberAt(rank);
  Touch(member);
  if (how == v1::LOST && member.supervises && running()) {
    Suspect(rank);
    if (member.presence != v1::LOST) return;
    RecordLoss(member);
    absent_.Add(member.ranks());
    return MarkGone({});
  }
  if (member.presence != v1::ALIVE) return;
  member.presence = how;
  member.gone_since = context_.now;
  if (how == v1::LOST) {
    RecordLoss(member);
    lost_.Add(member.ranks());
    Changed();
  }
  MarkGone(member.ranks());
  if (held_places_.erase(member.place.rank) > 0 && held_places_.empty()) may_be_replaced_();
}

void Attempt::RecordLoss(const Member& member) {
  RollCall roll;
  roll.Add({member.ranks(), v1::LOST, &member.client->process(), "", member.gone_since});
  const std::string loss = Describe(roll.States().front());
  row_.Touch();
  context_.Log(Event::Type::kMemberLost, charter_.job,
               absl::StrCat("job ", Quoted(charter_.job), ": ", loss));
  if (first_loss_.empty()) first_loss_ = loss;
}

void Attempt::Suspect(uint32_t rank) {
  Member& member = MutableMemberAt(rank);
  if (!member.supervises || member.presence != v1::ALIVE || !running()) return;
  Touch(member);
  member.presence = v1::LOST;
  member.gone_since = context_.now;
  lost_.Add(member.ranks());
  Changed();
}

void Attempt::Reinstate(uint32_t rank, const ClientPtr& client) {
  Member& member = MutableMemberAt(rank);
  if (!member.supervises || member.presence == v1::EXITED || !running()) return;
  Touch(member);
  member.client = client;
  if (member.presence == v1::ALIVE) return;
  if (absent_.Contains(rank)) {
    context_.Log(Event::Type::kMemberBack, charter_.job,
                 absl::StrCat("job ", Quoted(charter_.job), ": back in contact with ",
                              member.ranks().Describe(), " (", Describe(client->process()), ")"));
  }
  member.presence = v1::ALIVE;
  member.gone_since.reset();
  lost_.Remove(member.ranks());
  absent_.Remove(member.ranks());
  if (lost_.empty()) first_loss_.clear();
  Changed();
}

void Attempt::MarkGone(const RankSet& ranks) {
  rounds_.MarkGone(ranks);
  if (gone().size() + absent_.size() < world_size_) return;
  const RankSet unaccounted = absent_.Minus(gone());
  if (gone().size() + unaccounted.size() < world_size_) return;
  v1::Ending ending;
  ending.set_abandoned(!unaccounted.empty());
  ending.set_last(first_loss_.empty() && unaccounted.empty());
  ending.set_outcome(first_loss_.empty() ? v1::Ending::FINISHED : v1::Ending::FAILED);
  ending.set_cause(!first_loss_.empty()  ? first_loss_
                   : unaccounted.empty() ? "every rank exited"
                                         : "every rank that came back to the store exited");
  End(ending);
}

void Attempt::SetNotice(const v1::Problem& notice) {
  notice_ = notice;
  Changed();
}

void Attempt::End(const v1::Ending& ending) {
  if (!running()) return;
  ending_ = ending;
  const v1::Problem problem = DescribeEnding(charter_.job, State());
  context_.Log(failed() ? Event::Type::kAttemptFailed : Event::Type::kAttemptEnded, charter_.job,
               problem.message());
  rounds_.FailAll(problem);
  Changed();
  HoldPlaces();
}

void Attempt::HoldPlaces() {
  absl::Duration longest_hold;
  for (const auto& [rank, member] : members_) {
    if (member.presence != v1::ALIVE || member.hold_place == absl::ZeroDuration()) continue;
    held_places_.insert(rank);
    longest_hold = std::max(longest_hold, member.hold_place);
  }
  release_places_ = context_.After(longest_hold, [this] { ReleasePlaces(); });
}

void Attempt::ReleasePlaces() {
  if (!held_places_.empty()) row_.Touch();
  held_places_.clear();
  may_be_replaced_();
}

void Attempt::SetQueued(uint32_t queued) {
  if (running() && std::exchange(queued_, queued) != queued) Changed();
}

v1::AttemptState Attempt::State() const {
  v1::AttemptState state;
  state.set_number(charter_.number);
  state.set_version(version_);
  state.set_world_size(world_size_);
  state.set_queued(running() ? queued_ : 0);
  if (ending_) *state.mutable_ending() = *ending_;
  if (running() && !notice_.message().empty()) *state.mutable_notice() = notice_;
  RollCall roll;
  for (const auto& [begin, end] : lost_.ranges()) {
    for (auto it = members_.find(begin); it != members_.end() && it->first < end; ++it) {
      const Member& member = it->second;
      roll.Add({member.ranks(), v1::LOST, &member.client->process(), "", member.gone_since});
    }
  }
  for (v1::MemberState& lost : roll.States()) *state.add_lost() = std::move(lost);
  return state;
}

void Attempt::Explain(const RankSet& ranks, RollCall& roll) const {
  for (uint32_t next = 0; const auto& [begin, end] : ranks.ranges()) {
    for (next = std::max(next, begin); next < end;) {
      const Member& member = MemberAt(next);
      ExplainMember(member, ranks.Intersection(member.ranks()), roll);
      next = member.place.rank + member.place.rank_count;
    }
  }
}

void Attempt::ExplainMember(const Member& member, RankSet ranks, RollCall& roll) const {
  const uint32_t first = ranks.first();
  const uint32_t last = ranks.last();
  const auto take = [&ranks](uint32_t rank) {
    RankSet taken = ranks.Intersection(RankSet::Of(rank));
    ranks.Remove(taken);
    return taken;
  };
  const v1::Process& process = member.client->process();
  for (auto it = reported_exits_.lower_bound(first);
       it != reported_exits_.end() && it->first <= last; ++it) {
    if (RankSet rank = take(it->first); !rank.empty()) {
      roll.Add({std::move(rank), v1::EXITED, &process, "", it->second});
    }
  }
  // Of a rank's workers, one that waits has the most to tell.
  for (const bool must_wait : {true, false}) {
    for (auto it = attached_.lower_bound(first);
         member.presence == v1::ALIVE && it != attached_.end() && it->first <= last; ++it) {
      const Client& worker = *it->second;
      if (must_wait && worker.waiting().empty()) continue;
      if (RankSet rank = take(it->first); !rank.empty()) {
        roll.Add({std::move(rank), v1::ALIVE, &worker.process(), worker.waiting()});
      }
    }
  }
  if (ranks.empty()) return;
  const std::string waiting = member.presence == v1::LOST ? "" : member.client->waiting();
  roll.Add({std::move(ranks), member.presence, &process, waiting, member.gone_since});
}

std::string Attempt::DescribeHold() const {
  RankSet ranks;
  std::vector<std::string> hosts;
  for (const auto& [rank, member] : members_) {
    if (running() ? member.ranks().Minus(gone()).empty() : !held_places_.contains(rank)) continue;
    ranks.Add(member.ranks());
    hosts.push_back(member.client->process().host());
  }
  const std::string who =
      absl::StrCat(ranks.Describe(), " (",
                   hosts.size() == 1 ? Describe(MemberAt(ranks.first()).client->process())
                                     : Printable(FoldHosts(hosts)),
                   ")");
  if (!running()) {
    return absl::StrCat("attempt ", charter_.number, " has ended; waiting for ", who,
                        " to leave or join again");
  }
  return absl::StrCat("queued behind attempt ", charter_.number, ", which has run since ",
                      FormatClock(started_), " and is held by ", who);
}

}  // namespace muster::core
