#include "server/core/collectives/round.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"
#include "proto/describe.h"
#include "proto/operations.h"
#include "proto/problem.h"

namespace muster::core {
namespace {

constexpr size_t kRoundNotesMax = 8;
constexpr const char* kMixHint =
    "have every rank join first, or have every rank state its rank and the world size; under "
    "`muster run`, leave out --world-size";

Error ConflictError(std::string headline) {
  return {absl::StatusCode::kFailedPrecondition, std::move(headline)};
}

std::string Title(const Arrival& arrival) {
  const char* kind = "barrier ";
  if (arrival.kind == v1::Request::kBroadcast) kind = "broadcast ";
  if (arrival.kind == v1::Request::kAllGather) kind = "all-gather ";
  const auto& [name, subset] = arrival.series;
  return absl::StrCat(kind, Quoted(name),
                      subset.empty() ? "" : " among " + arrival.group.Describe());
}

absl::Status CheckValues(const Arrival& arrival) {
  if (arrival.kind == v1::Request::kAllGather && arrival.values.size() != arrival.ranks.size()) {
    return UsageError(absl::StrCat(Title(arrival), " needs ", Count(arrival.ranks.size(), "value"),
                                   " from ", arrival.ranks.Describe(), ", not ",
                                   arrival.values.size()));
  }
  if (arrival.kind == v1::Request::kBroadcast && arrival.ranks.Contains(arrival.root) &&
      arrival.values.size() != 1) {
    return UsageError(
        absl::StrCat(Title(arrival), " needs a value from its root, rank ", arrival.root));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Arrival> Arrival::From(const Call& call, v1::Request& request, const RankSet& held,
                                      uint32_t world_size) {
  v1::CollectiveRequest& collective = *MutableCollectiveOf(request);
  MUSTER_ASSIGN_OR_RETURN(RankSet group, RankSet::Parse(collective.group()));
  if (group.empty()) group = RankSet::Span(0, world_size);
  if (group.last() >= world_size) {
    return ConflictError(absl::StrCat("the group names rank ", group.last(), ", but the world has ",
                                      Count(world_size, "rank")));
  }
  RankSet ranks = group.Intersection(held);
  if (ranks.empty()) {
    return ConflictError(absl::StrCat("this process holds ", held.Describe(),
                                      ", outside the group of ", group.Describe()));
  }
  const uint32_t root = collective.has_root() ? collective.root() : group.first();
  if (!group.Contains(root)) {
    return ConflictError(
        absl::StrCat("the root, rank ", root, ", is not among ", group.Describe()));
  }
  Series series(collective.name(), group.size() == world_size ? "" : group.ToString());
  Arrival arrival = {
      call, request.op_case(), std::move(series), std::move(group), std::move(ranks), root,
      {},   TimeoutOf(request)};
  for (std::string& value : *collective.mutable_values()) {
    arrival.values.push_back(std::move(value));
  }
  MUSTER_RETURN_IF_ERROR(CheckValues(arrival));
  return arrival;
}

Round::Shape Round::Shape::Of(const Arrival& first) {
  return {first.kind, first.group, first.root, Title(first),
          absl::StrCat(first.ranks.Describe(), " (",
                       muster::Describe(first.call.session()->process()), ")")};
}

Round::Round(Context& context, Quota& quota, ManyRounds& many_rounds, std::string job, Shape shape,
             Hooks hooks, bool of_guests)
    : context_(context),
      many_rounds_(many_rounds),
      job_(std::move(job)),
      shape_(std::move(shape)),
      waiting_("at " + title()),
      hooks_(std::move(hooks)),
      of_guests_(of_guests),
      value_bytes_(quota) {
  notifier_.emplace(
      context, [this] { return DescribeProgress(); },
      [this](const SharedReply& progress) {
        for (const auto& [rank, waiter] : waiters_) waiter.call.Report(progress);
        return waiters_.size();
      });
}

absl::Status Round::CheckShape(const Arrival& arrival) const {
  const bool same_kind = arrival.kind == shape_.kind;
  if (same_kind && (shape_.kind != v1::Request::kBroadcast || arrival.root == shape_.root)) {
    return absl::OkStatus();
  }
  const auto shape = [same_kind](const std::string& name, uint32_t root) {
    return same_kind ? absl::StrCat(name, " with root ", root) : name;
  };
  return ConflictError(absl::StrCat("ranks disagree on a collective in job ", Quoted(job_)))
      .Note(absl::StrCat(shape_.opener, " called ", shape(title(), shape_.root)))
      .Note(absl::StrCat(arrival.ranks.Describe(), " (",
                         muster::Describe(arrival.call.session()->process()), ") called ",
                         shape(Title(arrival), arrival.root)))
      .Hint("every rank must make the same calls under one name, in the same order");
}

void Round::Enter(Arrival arrival) {
  arrived_.Add(arrival.ranks);
  many_rounds_.NoteChange();
  many_rounds_.timeouts().Remove(arrival.ranks, context_.now);
  if (!open()) return arrival.call.Answer(outcome_);

  const uint32_t first_rank = arrival.ranks.first();
  StoreValues(arrival);
  withdrawals_.erase(first_rank);
  arrival.call.StartWaiting({&waiting_, [this, first_rank] { Withdraw(first_rank); }, !of_guests_});
  Timer deadline = context_.timers.At(arrival.call.started() + arrival.timeout,
                                      [this, timeout = arrival.timeout] { TimeOut(timeout); });
  waiters_.emplace(first_rank,
                   Waiting{std::move(arrival.call), std::move(arrival.ranks), std::move(deadline)});

  if (const uint64_t limit = context_.options.reply_bytes_max(); value_bytes_.bytes() > limit) {
    Fail(MakeProblem(
        v1::Problem::LIMIT,
        absl::StrCat("the result of ", title(), " would pass the limit of ", FormatBytes(limit)),
        {}, "gather smaller values, or gather within groups"));
  } else if (arrived_.size() == group().size()) {
    auto result = std::make_shared<v1::Reply>();
    for (auto& [rank, value] : values_) result->add_values(std::move(value));
    Finish(std::move(result));
  }
}

void Round::StoreValues(Arrival& arrival) {
  if (shape_.kind == v1::Request::kBroadcast && arrival.ranks.Contains(shape_.root)) {
    value_bytes_.Set(arrival.values[0].size());
    values_[shape_.root] = std::move(arrival.values[0]);
  } else if (shape_.kind == v1::Request::kAllGather) {
    auto value = arrival.values.begin();
    for (const auto& [begin, end] : arrival.ranks.ranges()) {
      for (uint32_t rank = begin; rank < end; ++rank) {
        value_bytes_.Set(value_bytes_.bytes() + value->size());
        values_[rank] = std::move(*value++);
      }
    }
  }
}

void Round::Withdraw(uint32_t first_rank) {
  const auto waiter = waiters_.extract(first_rank);
  many_rounds_.NoteChange();
  if (of_guests_) {
    arrived_.Remove(waiter.mapped().ranks);
    if (const auto value = values_.extract(first_rank)) {
      value_bytes_.Set(value_bytes_.bytes() - value.mapped().size());
    }
    withdrawals_[first_rank] = {waiter.mapped().call.session()->process(), context_.now};
  } else {
    // A member's call counts as its nth call of this name, even if it does not wait for the result.
    has_detached_arrivals_ = true;
  }
  const auto callback_copy = hooks_.withdrawn;
  callback_copy();
}

void Round::TimeOut(absl::Duration timeout) {
  ManyRounds::Diagnosis* const shared = many_rounds_.Find(*this);
  v1::Problem problem =
      Describe(" timed out after " + DescribeDuration(timeout), group().Minus(arrived_), shared);
  problem.set_code(v1::Problem::TIMED_OUT);
  // A guest is known to be alive only while it waits at another collective.
  if (of_guests_ && problem.hint().empty() &&
      std::ranges::count(problem.missing(), v1::ALIVE, &v1::MemberState::presence) > 0) {
    problem.set_hint(kNamesHint);
  }
  const std::string usual_hint =
      of_guests_ ? "start the missing ranks with this job name, or allow more time"
                 : StatusHint(job_);
  if (problem.hint().empty()) problem.set_hint(usual_hint);
  if (problem.hint() == kNamesHint) problem.mutable_hint()->append("; otherwise " + usual_hint);
  const auto shared_title = std::make_shared<const std::string>(title());
  for (const auto& [rank, waiter] : waiters_) {
    many_rounds_.timeouts().Add(waiter.ranks, shared_title, context_.now);
  }
  if (shared == nullptr || !std::exchange(shared->is_logged, true)) {
    context_.Log(Event::Type::kTimeout, job_, problem);
  }
  Fail(std::move(problem));
  const auto callback_copy = hooks_.timed_out;
  callback_copy();
}

void Round::FailBecauseOf(const RankSet& gone) {
  if (!open()) return;
  const RankSet culprits = gone.Intersection(group());
  v1::Problem problem = Describe("", culprits, nullptr);
  // The rank may have left because its own round, of another name, timed out first.
  if (const ManyRounds::Diagnosis* shared = many_rounds_.Find(*this)) {
    problem.add_notes(shared->summary);
  }
  problem.set_code(v1::Problem::PEER_FAILED);
  problem.set_message(absl::StrCat(title(), " in job ", Quoted(job_),
                                   " failed: ", culprits.Describe(),
                                   culprits.size() == 1 ? " is" : " are", " gone"));
  problem.set_hint("its own output says why; " + StatusHint(job_));
  Fail(std::move(problem));
}

void Round::Fail(v1::Problem problem) {
  if (open()) Finish(ErrorReply(std::move(problem)));
}

void Round::Finish(SharedReply outcome) {
  outcome_ = std::move(outcome);
  for (const auto& [rank, waiter] : waiters_) waiter.call.Answer(outcome_);
  waiters_.clear();
  values_.clear();
  value_bytes_.Set(0);
  notifier_.reset();
}

void Round::AddNote(std::string note) {
  if (notes_.size() < kRoundNotesMax) notes_.push_back(std::move(note));
}

void Round::AddNoteAndNotify(std::string note) {
  AddNote(std::move(note));
  if (notifier_) notifier_->NotifyNow();
}

void Round::NoteMix(const Round& other) {
  if (!mix_note_.empty()) return;
  mix_note_ = absl::StrCat(other.shape_.opener, " called ", other.title(),
                           other.of_guests_ ? " as a guest" : " as a member",
                           ", but members and guests do not meet");
}

SessionPtr Round::Waiter(std::optional<uint32_t> rank) const {
  const auto it = rank ? waiters_.find(*rank) : waiters_.begin();
  return it == waiters_.end() ? nullptr : it->second.call.session();
}

bool Round::AddWaiter(uint32_t rank, RankSummary& rank_summary) const {
  const auto found = waiters_.find(rank);
  if (found == waiters_.end()) return false;
  const Waiting& waiter = found->second;
  rank_summary.Add({waiter.ranks, v1::ALIVE, &waiter.call.session()->process(), waiting_});
  return true;
}

v1::Problem Round::DescribeProgress() const {
  return Describe(" has lasted " + DescribeDuration(notifier_->waited()), group().Minus(arrived_),
                  many_rounds_.Find(*this));
}

v1::Problem Round::Describe(const std::string& verb, const RankSet& culprits,
                            const ManyRounds::Diagnosis* shared) const {
  v1::Problem problem;
  problem.set_expected(group().size());
  problem.set_arrived(arrived_.size());
  problem.set_message(absl::StrCat(title(), " in job ", Quoted(job_), verb, ": ",
                                   DescribeArrivals(arrived_.size(), group().size(), "rank")));
  RankSummary rank_summary;
  RankSet unexplained = culprits;
  for (const auto& [rank, withdrawal] : withdrawals_) {
    rank_summary.Add({RankSet::Of(rank), v1::WITHDRAWN, &withdrawal.process, "", withdrawal.time});
    unexplained.Remove(RankSet::Of(rank));
  }
  if (shared == nullptr) hooks_.explain(unexplained, rank_summary);
  rank_summary.AppendTo(problem);
  if (shared != nullptr) {
    shared->AddDetails(unexplained, problem);
    problem.set_hint(shared->hint);
  } else if (std::string note =
                 many_rounds_.timeouts().Describe(unexplained, title(), context_.now);
             !note.empty()) {
    problem.add_notes(std::move(note));
    problem.set_hint(kNamesHint);
  }
  for (const std::string& note : notes_) problem.add_notes(note);
  if (!mix_note_.empty()) {
    problem.add_notes(mix_note_);
    problem.set_hint(kMixHint);
  }
  return problem;
}

void Round::CheckInvariants(Invariants& invariants) const {
  invariants.Require(arrived_.Minus(group()).empty(),
                     "a rank outside a round's group has entered it");
  invariants.Require(open() ? arrived_.size() < group().size() : waiters_.empty(),
                     "a round is complete or has failed, but has not released its callers");
  RankSet waiting;
  for (const auto& [rank, waiter] : waiters_) {
    invariants.AddWaiter(waiter.call.key(), waiter.deadline);
    waiting.Add(waiter.ranks);
  }
  invariants.Require(waiting.Minus(arrived_).empty(),
                     "a rank waits in a round that it has not entered");
  invariants.Require(!of_guests_ || waiting == arrived_,
                     "a guest that has gone still counts as arrived");
  uint64_t bytes = 0;
  for (const auto& [rank, value] : values_) bytes += value.size();
  invariants.Require(bytes == value_bytes_.bytes(),
                     "a round's reservation differs from its values");
  invariants.AddReservation(value_bytes_);
}

}  // namespace muster::core
