#include "server/core/rendezvous/attempt.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/time.h"
#include "proto/describe.h"
#include "proto/problem.h"

namespace muster::core {

Attempt::Attempt(Context& context, Quota& quota, Spec spec, const std::vector<Member>& members,
                 std::function<void()> may_be_replaced)
    : context_(context),
      spec_(std::move(spec)),
      may_be_replaced_(std::move(may_be_replaced)),
      started_(context.now),
      collectives_(context, quota, spec_.job, spec_.serial,
                   [this](const RankSet& ranks, RankSummary& rank_summary) {
                     Explain(ranks, rank_summary);
                   }) {
  for (const Member& member : members) {
    members_.emplace(member.placement.rank, member);
    if (member.presence == v1::NOT_SEEN) absent_.Add(member.ranks());
    world_size_ += member.placement.rank_count;
    node_count_ = std::max(node_count_, member.placement.node_rank + 1);
  }
  MakeRecords();
}

const Member& Attempt::MemberAt(uint32_t rank) const {
  return std::prev(members_.upper_bound(rank))->second;
}

std::map<uint32_t, std::string> Attempt::HostsByNodeRank() const {
  std::map<uint32_t, std::string> hosts;
  for (const auto& [rank, member] : members_) {
    // Members that have not been seen may share a node rank with one that has.
    std::string& host = hosts[member.placement.node_rank];
    if (host.empty()) host = member.session->process().host();
  }
  return hosts;
}

v1::Membership Attempt::MembershipOf(const RankSet& ranks) const {
  const Placement& placement = MemberAt(ranks.first()).placement;
  v1::Membership membership;
  membership.set_attempt(spec_.number);
  membership.set_run_id(spec_.run_id);
  membership.set_restart_count(spec_.restart_count);
  membership.set_rank(ranks.first());
  membership.set_rank_count(ranks.size());
  membership.set_world_size(world_size_);
  membership.set_local_rank(placement.local_rank + ranks.first() - placement.rank);
  membership.set_local_world_size(placement.local_world_size);
  membership.set_node_rank(placement.node_rank);
  membership.set_node_count(node_count_);
  *membership.mutable_leader() = MemberAt(0).session->process();
  *membership.mutable_addresses() = MemberAt(ranks.first()).session->process().addresses();
  membership.set_torch_prefix(spec_.torch_prefix);
  membership.set_token(context_.options.member_token);
  return membership;
}

bool Attempt::HoldsPlace(const Member& member) const {
  return member.presence == v1::ALIVE && !member.session->stopping() &&
         (running() || held_places_.contains(member.placement.rank));
}

std::optional<v1::Problem> Attempt::Refusal(uint32_t rank) const {
  const Member& member = MemberAt(rank);
  if (member.presence == v1::LOST && !member.supervises) {
    return MakeProblem(
        v1::Problem::PEER_FAILED,
        absl::StrCat("attempt ", spec_.number, " of job ", Quoted(spec_.job), " dropped ",
                     member.ranks().Describe(), " at ", FormatClock(*member.gone_since)),
        {absl::StrCat("the store had lost contact with its process (",
                      Describe(member.session->process()), ")")},
        "join again to take part in the next attempt");
  }
  if (!running()) return DescribeEnding(spec_.job, State());
  if (member.presence == v1::EXITED) {
    return MakeProblem(v1::Problem::PEER_FAILED,
                       absl::StrCat("rank ", rank, " has left attempt ", spec_.number, " of job ",
                                    Quoted(spec_.job)));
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
  call.StartWaiting({nullptr, [this, id] { watchers_.erase(id); }});
}

void Attempt::Changed() {
  ++version_;
  record_.MarkChanged();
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

void Attempt::Attach(uint32_t rank, const SessionPtr& session) { attached_.emplace(rank, session); }

void Attempt::Detach(uint32_t rank, const Session& session) {
  const auto [begin, end] = attached_.equal_range(rank);
  const auto it = std::find_if(
      begin, end, [&session](const auto& entry) { return entry.second.get() == &session; });
  if (it != end) attached_.erase(it);
}

void Attempt::ReportExit(uint32_t rank) {
  reported_exits_.emplace(rank, context_.now);
  MarkChanged(MemberAt(rank));
  MarkGone(RankSet::Of(rank));
}

void Attempt::Remove(uint32_t rank, v1::Presence how) {
  Member& member = MutableMemberAt(rank);
  MarkChanged(member);
  if (how == v1::LOST && member.supervises && running()) {
    MarkDisconnected(rank);
    if (member.presence != v1::LOST || absent_.Contains(rank)) return;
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
  if (held_places_.erase(member.placement.rank) > 0 && held_places_.empty()) may_be_replaced_();
}

void Attempt::RecordLoss(const Member& member) {
  RankSummary rank_summary;
  rank_summary.Add({member.ranks(), v1::LOST, &member.session->process(), "", member.gone_since});
  const std::string loss = Describe(rank_summary.States().front());
  record_.MarkChanged();
  context_.Log(Event::Type::kMemberLost, spec_.job,
               absl::StrCat("job ", Quoted(spec_.job), ": ", loss));
  if (first_loss_.empty()) first_loss_ = loss;
}

void Attempt::MarkDisconnected(uint32_t rank) {
  Member& member = MutableMemberAt(rank);
  if (!member.supervises || member.presence != v1::ALIVE || !running()) return;
  MarkChanged(member);
  member.presence = v1::LOST;
  member.gone_since = context_.now;
  lost_.Add(member.ranks());
  Changed();
}

void Attempt::MarkReconnected(uint32_t rank, const SessionPtr& session) {
  Member& member = MutableMemberAt(rank);
  if (!member.supervises || member.presence == v1::EXITED || !running()) return;
  MarkChanged(member);
  member.session = session;
  if (member.presence == v1::ALIVE) return;
  if (absent_.Contains(rank)) {
    context_.Log(Event::Type::kMemberBack, spec_.job,
                 absl::StrCat("job ", Quoted(spec_.job), ": back in contact with ",
                              member.ranks().Describe(), " (", Describe(session->process()), ")"));
  }
  member.presence = v1::ALIVE;
  member.gone_since.reset();
  lost_.Remove(member.ranks());
  absent_.Remove(member.ranks());
  if (lost_.empty()) first_loss_.clear();
  Changed();
}

void Attempt::MarkGone(const RankSet& ranks) {
  collectives_.MarkGone(ranks);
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
  const v1::Problem problem = DescribeEnding(spec_.job, State());
  const bool is_fault = failed() && ending.trigger() != v1::Ending::STOP_COMMAND;
  context_.Log(is_fault ? Event::Type::kAttemptFailed : Event::Type::kAttemptEnded, spec_.job,
               problem.message());
  collectives_.FailAll(problem);
  Changed();
  HoldPlaces();
}

void Attempt::Reopen() {
  if (running()) return;
  ending_.reset();
  held_places_.clear();
  Changed();
}

bool Attempt::SplitOff(const Placement& placement) {
  if (placement.rank >= world_size_) return false;
  const Member whole = MemberAt(placement.rank);
  const uint32_t end = placement.rank + placement.rank_count;
  const uint32_t whole_end = whole.placement.rank + whole.placement.rank_count;
  const bool is_exact = whole.placement.rank == placement.rank && whole_end == end;
  if (whole.presence != v1::NOT_SEEN || end > whole_end) return is_exact;
  const auto place = [&](const Placement& part) {
    if (part.rank_count == 0) return;
    const auto [entry, is_new] = members_.try_emplace(part.rank, whole);
    entry->second.placement = part;
    is_new ? MakeRecord(entry->second) : MarkChanged(entry->second);
  };
  const auto rest = [&whole](uint32_t first, uint32_t count) {
    return Placement{first, count, 0, count, whole.placement.node_rank};
  };
  place(rest(whole.placement.rank, placement.rank - whole.placement.rank));
  place(placement);
  place(rest(end, whole_end - end));
  return true;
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
  if (!held_places_.empty()) record_.MarkChanged();
  held_places_.clear();
  may_be_replaced_();
}

void Attempt::SetQueued(uint32_t queued) {
  if (running() && std::exchange(queued_, queued) != queued) Changed();
}

v1::AttemptState Attempt::State() const {
  v1::AttemptState state;
  state.set_number(spec_.number);
  state.set_version(version_);
  state.set_world_size(world_size_);
  state.set_queued(running() ? queued_ : 0);
  if (ending_) *state.mutable_ending() = *ending_;
  if (running() && !notice_.message().empty()) *state.mutable_notice() = notice_;
  RankSummary rank_summary;
  for (const auto& [begin, end] : lost_.ranges()) {
    for (auto it = members_.find(begin); it != members_.end() && it->first < end; ++it) {
      const Member& member = it->second;
      rank_summary.Add(
          {member.ranks(), v1::LOST, &member.session->process(), "", member.gone_since});
    }
  }
  for (v1::MemberState& lost : rank_summary.States()) *state.add_lost() = std::move(lost);
  return state;
}

void Attempt::Explain(const RankSet& ranks, RankSummary& rank_summary) const {
  for (uint32_t next = 0; const auto& [begin, end] : ranks.ranges()) {
    for (next = std::max(next, begin); next < end;) {
      const Member& member = MemberAt(next);
      ExplainMember(member, ranks.Intersection(member.ranks()), rank_summary);
      next = member.placement.rank + member.placement.rank_count;
    }
  }
}

void Attempt::ExplainMember(const Member& member, RankSet ranks, RankSummary& rank_summary) const {
  const uint32_t first = ranks.first();
  const uint32_t last = ranks.last();
  const auto take = [&ranks](uint32_t rank) {
    RankSet taken = ranks.Intersection(RankSet::Of(rank));
    ranks.Remove(taken);
    return taken;
  };
  const v1::Process& process = member.session->process();
  for (auto it = reported_exits_.lower_bound(first);
       it != reported_exits_.end() && it->first <= last; ++it) {
    if (RankSet rank = take(it->first); !rank.empty()) {
      rank_summary.Add({std::move(rank), v1::EXITED, &process, "", it->second});
    }
  }
  // Several workers may be attached to one rank. Prefer one that waits, since that tells the most.
  for (const bool must_wait : {true, false}) {
    for (auto it = attached_.lower_bound(first);
         member.presence == v1::ALIVE && it != attached_.end() && it->first <= last; ++it) {
      const Session& worker = *it->second;
      if (must_wait && worker.waiting().empty()) continue;
      if (RankSet rank = take(it->first); !rank.empty()) {
        rank_summary.Add({std::move(rank), v1::ALIVE, &worker.process(), worker.waiting()});
      }
    }
  }
  if (ranks.empty()) return;
  const std::string waiting = member.presence == v1::LOST ? "" : member.session->waiting();
  rank_summary.Add({std::move(ranks), member.presence, &process, waiting, member.gone_since});
}

std::string Attempt::DescribeWhyNextMustWait() const {
  RankSet ranks;
  std::vector<std::string> hosts;
  for (const auto& [rank, member] : members_) {
    if (running() ? member.ranks().Minus(gone()).empty() : !held_places_.contains(rank)) continue;
    ranks.Add(member.ranks());
    if (member.presence != v1::NOT_SEEN) hosts.push_back(member.session->process().host());
  }
  const std::string who =
      absl::StrCat(ranks.Describe(), " (",
                   hosts.size() == 1 && MemberAt(ranks.first()).presence != v1::NOT_SEEN
                       ? Describe(MemberAt(ranks.first()).session->process())
                       : Printable(FoldHosts(hosts)),
                   ")");
  if (!running()) {
    return absl::StrCat("attempt ", spec_.number, " has ended; waiting for ", who,
                        " to leave or join again");
  }
  return absl::StrCat("queued behind attempt ", spec_.number, ", which has run since ",
                      FormatClock(started_), " and is held by ", who);
}

void Attempt::CheckInvariants(Invariants& invariants) const {
  uint32_t next_rank = 0;
  RankSet lost;
  for (const auto& [rank, member] : members_) {
    invariants.Require(rank == next_rank && rank == member.placement.rank,
                       "the ranks of an attempt's members overlap or leave a gap");
    next_rank += member.placement.rank_count;
    if (member.presence == v1::LOST) lost.Add(member.ranks());
  }
  invariants.Require(next_rank == world_size_, "an attempt's world size differs from its ranks");
  invariants.Require(lost == lost_, "an attempt's lost ranks differ from its lost members");
  invariants.Require(!running() || gone().size() < world_size_,
                     "an attempt still runs although all its ranks are gone");
  invariants.Require(running() || watchers_.empty(), "a call watches an attempt that has ended");
  invariants.Require(held_places_.empty() || (!running() && release_places_.pending()),
                     "places in the next attempt are held without a timer");
  for (const auto& [id, watcher] : watchers_)
    invariants.AddWaiter(watcher.call.key(), watcher.deadline);
  collectives_.CheckInvariants(invariants);
}

}  // namespace muster::core
