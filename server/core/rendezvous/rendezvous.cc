#include "server/core/rendezvous/rendezvous.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"
#include "proto/command.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "server/core/common/world_spec.h"
#include "server/core/rendezvous/host_names.h"
#include "server/core/rendezvous/missing_members.h"
#include "server/core/sessions/conflicts.h"

namespace muster::core {
namespace {

constexpr size_t kRefusalsMax = 8;
constexpr absl::Duration kRefusalMemory = absl::Minutes(1);
constexpr size_t kDeparturesMax = 4096;
// A diagnosis needs only one list of expected hosts, and each of thousands of nodes may send the
// same.
constexpr size_t kHostListsMax = 32;
// Joiners that started together time out together, and those within this time share one diagnosis.
// That is cheaper, and the second is not told that the first is missing.
constexpr absl::Duration kTimeoutSharing = absl::Seconds(1);

const std::string& WaitingToJoin() {
  static const std::string& text = *new std::string("to join the next attempt");
  return text;
}

struct Difference {
  std::string name;
  std::string held;
  std::string wanted;
};

// Returns the first setting that has different values in `held` and in `wanted`.
std::optional<Difference> FirstDifference(
    const std::map<std::string, std::string>& held,
    const google::protobuf::Map<std::string, std::string>& wanted) {
  for (const auto& [name, value] : held) {
    const auto it = wanted.find(name);
    if (it != wanted.end() && it->second != value) return Difference{name, value, it->second};
  }
  return std::nullopt;
}

std::optional<Conflict> FindConflictWithAttempt(const Attempt& attempt, const Joiner& joiner) {
  const Attempt::Spec& spec = attempt.spec();
  const Session& caller = *joiner.call.session();
  const v1::World& world = joiner.request.world();
  const bool same_size = SameSize(spec.world, world);
  std::optional<Difference> setting = FirstDifference(spec.agreed, joiner.request.agree());
  if (!setting) setting = FirstDifference(spec.agreed, joiner.request.launcher().stated());
  if (!setting) setting = FirstDifference(spec.stated, joiner.request.agree());
  const RankSet wanted = attempt.running() ? joiner.positions() : RankSet();
  const bool same_command = CommandsMatch(spec.command, joiner.request.command());
  if (same_size && !setting && same_command && wanted.empty()) return std::nullopt;

  for (const auto& [rank, member] : attempt.members()) {
    if (!attempt.HoldsPlace(member) || member.session.get() == &caller) continue;
    if (!same_size) return WorldSizeConflict(spec.job, member.session, spec.world, caller, world);
    if (!same_command) return CommandConflict(spec.job, member.session, caller);
    if (setting) {
      return SettingConflict(spec.job, member.session, setting->held, caller, setting->wanted,
                             setting->name);
    }
    const RankSet held =
        world.unit() == v1::World::NODES ? RankSet::Of(member.placement.node_rank) : member.ranks();
    if (held.Intersects(wanted)) {
      return PositionConflict(spec.job, member.session, caller, held.Intersection(wanted),
                              PositionNoun(world));
    }
  }
  return std::nullopt;
}

}  // namespace

uint32_t Joiner::width() const {
  if (held) return 0;
  return request.world().unit() == v1::World::NODES ? 1 : request.rank_count();
}

RankSet Joiner::positions() const {
  return request.has_position() && !held ? RankSet::Span(request.position(), width()) : RankSet();
}

Rendezvous::Rendezvous(Context& context, std::string job, Hooks hooks)
    : context_(context), job_(std::move(job)), hooks_(std::move(hooks)) {}

std::optional<Conflict> Rendezvous::FindConflict(const Joiner& joiner) {
  if (const Attempt* previous = hooks_.previous(); previous != nullptr && previous->blocks_next()) {
    if (std::optional<Conflict> conflict = FindConflictWithAttempt(*previous, joiner))
      return conflict;
  }
  std::optional<Conflict> conflict = FindConflictWithJoiners(joiner);
  if (conflict) conflict->on_refused = [this](const v1::Problem& refusal) { NoteRefusal(refusal); };
  return conflict;
}

std::optional<Conflict> Rendezvous::FindConflictWithJoiners(const Joiner& joiner) const {
  if (joiners_.empty()) return std::nullopt;
  const Session& caller = *joiner.call.session();
  if (!SameSize(world(), joiner.request.world())) {
    return WorldSizeConflict(job_, joiners_.begin()->second.call.session(), world(), caller,
                             joiner.request.world());
  }
  if (!with_command_.empty()) {
    const Joiner& holder = joiners_.at(*with_command_.begin());
    if (!CommandsMatch(holder.request.command(), joiner.request.command())) {
      return CommandConflict(job_, holder.call.session(), caller);
    }
  }
  for (const auto& [name, ids] : by_setting_) {
    const Joiner& holder = joiners_.at(*ids.begin());
    const std::string& held = holder.request.agree().at(name);
    for (const auto* settings : {&joiner.request.agree(), &joiner.request.launcher().stated()}) {
      const auto own = settings->find(name);
      if (own != settings->end() && own->second != held)
        return SettingConflict(job_, holder.call.session(), held, caller, own->second, name);
    }
  }
  for (const auto& [name, holders_by_value] : by_stated_) {
    const auto own = joiner.request.agree().find(name);
    if (own == joiner.request.agree().end()) continue;
    for (const auto& [held, ids] : holders_by_value) {
      if (held == own->second) continue;
      return SettingConflict(job_, joiners_.at(*ids.begin()).call.session(), held, caller,
                             own->second, name);
    }
  }
  const RankSet wanted = joiner.positions();
  if (wanted.empty()) return std::nullopt;
  const auto above = by_position_.upper_bound(wanted.last());
  if (above == by_position_.begin()) return std::nullopt;
  const Joiner& holder = joiners_.at(std::prev(above)->second);
  const RankSet claimed_twice = holder.positions().Intersection(wanted);
  if (claimed_twice.empty()) return std::nullopt;
  return PositionConflict(job_, holder.call.session(), caller, claimed_twice,
                          PositionNoun(world()));
}

void Rendezvous::NoteRefusal(const v1::Problem& refusal) {
  if (refusals_.size() < kRefusalsMax) refusals_.push_back(DescribeRefusal(refusal));
  cached_timeout_.reset();
  notifier_->NotifyNow();
  std::vector<Id> fail_fast;
  for (const auto& [id, joiner] : joiners_) {
    if (joiner.request.fail_on_conflict()) fail_fast.push_back(id);
  }
  const SharedReply reply = ErrorReply(refusal);
  for (const Id id : fail_fast) Take(id).call.Answer(reply);
  hooks_.changed();
}

void Rendezvous::Add(Joiner joiner) {
  const Id id = ++joiner_serial_;
  const Session& session = *joiner.call.session();
  ids_by_session_[session.serial()] = id;
  forget_refusals_ = {};
  departures_.erase(session.serial());
  for (const auto& [name, value] : joiner.request.agree()) by_setting_[name].insert(id);
  for (const auto& [name, value] : joiner.request.launcher().stated())
    by_stated_[name][value].insert(id);
  if (!joiner.request.hosts().empty() && ++host_lists_ > kHostListsMax) {
    --host_lists_;
    google::protobuf::RepeatedPtrField<std::string>().Swap(joiner.request.mutable_hosts());
  }
  if (!joiner.request.command().digest().empty()) with_command_.insert(id);
  joiner.rights = session.rights();
  if (joiner.is_supervising_spare()) ++spares_;
  if (joiner.rights.applicant) ++applicants_;
  if (!joiner.rights.job.empty()) ++restricted_;
  CountIn(id, joiner);
  joiner.call.StartWaiting({&WaitingToJoin(), [this, id] { Depart(id); }});
  joiner.deadline =
      context_.timers.At(joiner.call.started() + joiner.timeout, [this, id] { TimeOut(id); });
  joiners_.emplace(id, std::move(joiner));

  cached_timeout_.reset();
  if (!notifier_) {
    notifier_.emplace(
        context_, [this] { return WithSimilarJobs(DescribeProgress()); },
        [this](const SharedReply& progress) {
          for (const auto& [waiting_id, waiting] : joiners_) waiting.call.Report(progress);
          return joiners_.size();
        });
  }
  notifier_->Refresh();
}

void Rendezvous::CountIn(Id id, Joiner& joiner) {
  // Another joiner may have taken its position while it was held.
  if (!joiner.positions().empty() && !by_position_.emplace(joiner.request.position(), id).second)
    joiner.request.clear_position();
  if (joiner.held && !joiner.rights.applicant) ++held_;
  width_ += joiner.width();
  if (joiner.previous_rank) survivor_width_ += joiner.width();
}

void Rendezvous::CountOut(const Joiner& joiner) {
  if (!joiner.positions().empty()) by_position_.erase(joiner.request.position());
  if (joiner.held && !joiner.rights.applicant) --held_;
  width_ -= joiner.width();
  if (joiner.previous_rank) survivor_width_ -= joiner.width();
  if (width_ < joiner.request.world().min()) {
    last_call_ = {};
    last_call_over_ = false;
  }
}

void Rendezvous::Hold(const Session& session, bool held) {
  const auto id = ids_by_session_.find(session.serial());
  if (id == ids_by_session_.end()) return;
  Joiner& joiner = joiners_.at(id->second);
  if (joiner.held == held) return;
  CountOut(joiner);
  joiner.held = held;
  CountIn(id->second, joiner);
  cached_timeout_.reset();
}

Joiner Rendezvous::Take(Id id) {
  Joiner joiner = std::move(joiners_.extract(id).mapped());
  ids_by_session_.erase(joiner.call.session()->serial());
  for (const auto& [name, value] : joiner.request.agree()) {
    by_setting_[name].erase(id);
    if (by_setting_[name].empty()) by_setting_.erase(name);
  }
  for (const auto& [name, value] : joiner.request.launcher().stated()) {
    by_stated_[name][value].erase(id);
    if (by_stated_[name][value].empty()) by_stated_[name].erase(value);
    if (by_stated_[name].empty()) by_stated_.erase(name);
  }
  if (!joiner.request.hosts().empty()) --host_lists_;
  with_command_.erase(id);
  if (joiner.is_supervising_spare()) --spares_;
  if (joiner.rights.applicant) --applicants_;
  if (!joiner.rights.job.empty()) --restricted_;
  CountOut(joiner);
  if (joiners_.empty()) {
    departures_.clear();
    forget_refusals_ = {};
    if (!refusals_.empty()) {
      forget_refusals_ = context_.After(kRefusalMemory, [this] { refusals_.clear(); });
    }
    notifier_.reset();
    cached_timeout_.reset();
  }
  joiner.deadline = {};
  hooks_.removed(*joiner.call.session());
  return joiner;
}

void Rendezvous::Depart(Id id) {
  const Joiner joiner = Take(id);
  const Session& session = *joiner.call.session();
  if (!joiners_.empty()) {
    if (departures_.size() == kDeparturesMax) departures_.erase(departures_.begin());
    departures_[session.serial()] = {session.process(), joiner.positions(), context_.now};
  }
  hooks_.changed();
}

void Rendezvous::TimeOut(Id id) {
  Joiner& joiner = joiners_.at(id);
  if (joiner.request.best_effort()) {
    joiner.request.set_best_effort(false);
    best_effort_due_ = true;
    hooks_.changed();
    // Time out again shortly, in case the roster cannot close even now.
    joiner.deadline = context_.After(absl::Milliseconds(1), [this, id] { TimeOut(id); });
    return;
  }
  if (!cached_timeout_ || cached_timeout_->expires < context_.now ||
      DescribeDuration(cached_timeout_->timeout) != DescribeDuration(joiner.timeout)) {
    v1::Problem problem = Describe(" timed out after " + DescribeDuration(joiner.timeout));
    problem.set_code(v1::Problem::TIMED_OUT);
    if (!problem.queued()) context_.Log(Event::Type::kTimeout, job_, problem);
    cached_timeout_ = {joiner.timeout, context_.now + kTimeoutSharing,
                       ErrorReply(WithSimilarJobs(std::move(problem)))};
  }
  joiner.call.Answer(cached_timeout_->reply);
  Depart(id);
}

std::vector<Rendezvous::Id> Rendezvous::Choose() const {
  std::vector<Id> order;
  for (const auto& [id, joiner] : joiners_) {
    if (!joiner.held) order.push_back(id);
  }
  const auto priority = [this](Id id) {
    const Joiner& joiner = joiners_.at(id);
    return std::tuple(joiner.request.has_launcher() && joiner.previous_rank,
                      joiner.request.has_position(), joiner.previous_rank.has_value());
  };
  if (width_ > world().max()) {
    std::stable_sort(order.begin(), order.end(),
                     [&priority](Id a, Id b) { return priority(a) > priority(b); });
  }
  std::vector<Id> chosen;
  uint32_t room = world().max();
  for (const Id id : order) {
    const uint32_t width = joiners_.at(id).width();
    if (width > room) continue;
    room -= width;
    chosen.push_back(id);
  }
  return chosen;
}

std::optional<Rendezvous::Roster> Rendezvous::Close(uint32_t joiners_of_run) {
  const Attempt* previous = hooks_.previous();
  const bool making_best_effort = std::exchange(best_effort_due_, false);
  // Applicants cannot start an attempt by themselves, or someone without a token could become a
  // member with no real node noticing.
  if (joiners_.size() == applicants_ + held_ || (width_ < world().min() && !making_best_effort) ||
      (previous != nullptr && previous->blocks_next())) {
    return std::nullopt;
  }
  // Wait for more joiners during the last call, unless the previous attempt's members and
  // spares are enough to go on by themselves.
  if (width_ < world().max() &&
      std::max<uint64_t>(survivor_width_, joiners_of_run) < world().min() && !last_call_over_ &&
      !making_best_effort) {
    if (!last_call_.pending()) {
      last_call_ = context_.After(FromProto(world().last_call()), [this] {
        last_call_over_ = true;
        hooks_.changed();
      });
    }
    return std::nullopt;
  }

  NameHostsApart(joiners_);
  const std::vector<Id> chosen = Choose();
  std::vector<Candidate> candidates;
  uint64_t width = 0;
  uint64_t ranks = 0;
  for (const Id id : chosen) {
    const Joiner& joiner = joiners_.at(id);
    const v1::Process& process = joiner.call.session()->process();
    candidates.push_back(
        {process.host(), process.pid(), joiner.request.rank_count(),
         joiner.request.has_position() ? std::optional(joiner.request.position()) : std::nullopt,
         joiner.previous_rank, joiner.previous_node_rank});
    width += joiner.width();
    ranks += joiner.request.rank_count();
  }
  if (width < world().min() && !making_best_effort) return std::nullopt;
  if (ranks > kWorldSizeMax) {
    FailAll(MakeProblem(v1::Problem::LIMIT,
                        absl::StrCat("the nodes of job ", Quoted(job_), " hold ", ranks,
                                     " ranks, over the limit of ", kWorldSizeMax)));
    return std::nullopt;
  }
  if (world().unit() == v1::World::NODES && previous != nullptr && survivor_width_ > 0 &&
      candidates.size() >= previous->node_count()) {
    KeepNodeRanks(previous->HostsByNodeRank(), candidates);
  }
  const auto placements = AssignRanks(candidates, world().unit() == v1::World::NODES);
  if (!placements) {
    if (width < world().max()) return std::nullopt;  // Someone may yet fill the gap.
    FailAll(MakeProblem(v1::Problem::CONFLICT,
                        absl::StrCat("the ranks asked for in job ", Quoted(job_),
                                     " leave gaps too narrow for the other members"),
                        {}, "let every member ask for its ranks, or none"));
    return std::nullopt;
  }
  Roster roster;
  for (size_t i = 0; i < chosen.size(); ++i) roster.emplace_back(Take(chosen[i]), (*placements)[i]);
  spares_ = 0;
  for (auto& [id, joiner] : joiners_) {
    joiner.spare = !joiner.request.has_launcher();
    if (joiner.is_supervising_spare()) ++spares_;
    joiner.previous_node_rank.reset();
    // It has lost its place to whoever took it.
    if (joiner.held) joiner.previous_rank.reset();
    if (joiner.held) joiner.request.clear_position();
  }
  departures_.clear();
  refusals_.clear();
  last_call_ = {};
  last_call_over_ = false;
  return roster;
}

void Rendezvous::FailAll(const v1::Problem& problem) {
  const SharedReply reply = ErrorReply(problem);
  while (!joiners_.empty()) Take(joiners_.begin()->first).call.Answer(reply);
}

void Rendezvous::DismissSpares(const v1::Problem& problem) {
  if (spares_ == 0) return;
  std::vector<Id> spares;
  for (const auto& [id, joiner] : joiners_) {
    if (joiner.is_supervising_spare()) spares.push_back(id);
  }
  for (const Id id : spares) Take(id).call.Fail(problem);
}

void Rendezvous::DismissSparesOfOtherWork(const std::set<std::string>& done) {
  if (done.empty() || spares_ == 0) return;
  std::vector<Id> spares;
  for (const auto& [id, joiner] : joiners_) {
    const std::string& work = joiner.request.work();
    if (joiner.is_supervising_spare() && !work.empty() && !done.contains(work)) {
      spares.push_back(id);
    }
  }
  const v1::Problem problem = MakeProblem(
      v1::Problem::CONFLICT,
      absl::StrCat("job ", Quoted(job_), " has finished, but this node's command was not run"),
      {"this node waited as a spare, and no node of that job had the same user, program, "
       "arguments and working folder"},
      "if these are two jobs, name each (--job, MUSTER_JOB), and start this one again");
  for (const Id id : spares) Take(id).call.Fail(problem);
}

std::string Rendezvous::DescribeIfShortOf(const v1::World& other) const {
  const Attempt* previous = hooks_.previous();
  if (joiners_.empty() || !SameSize(world(), other) || width_ >= world().min() ||
      (previous != nullptr && previous->blocks_next())) {
    return "";
  }
  return absl::StrCat("job ", Quoted(job_), " waits here too, with ", width_, " of ",
                      Count(StatedMax(world()), UnitOf(world())), " (",
                      muster::Describe(joiners_.begin()->second.call.session()->process()),
                      "); if the two are one job, give them one name");
}

v1::Problem Rendezvous::DescribeProgress() const {
  v1::Problem problem = Describe(" has lasted " + DescribeDuration(notifier_->waited()));
  problem.clear_hint();
  return problem;
}

v1::Problem Rendezvous::Describe(const std::string& verb) const {
  v1::Problem problem =
      DescribeMissingMembers(job_, verb, joiners_, departures_, hooks_.previous());
  if (std::optional<v1::Problem> obstacle = hooks_.obstacle()) {
    problem.set_message(
        absl::StrCat("the rendezvous of job ", Quoted(job_), verb, ": ", obstacle->message()));
    problem.set_queued(false);
    problem.clear_missing();
    problem.mutable_notes()->Swap(obstacle->mutable_notes());
    problem.set_hint(obstacle->hint());
  }
  if (last_call_.pending() && !problem.queued()) {
    problem.add_notes(absl::StrCat("that is enough; the roster stays open for more during a ",
                                   DescribeDuration(FromProto(world().last_call())), " last call"));
  }
  for (const std::string& refusal : refusals_) problem.add_notes(refusal);
  return problem;
}

v1::Problem Rendezvous::WithSimilarJobs(v1::Problem problem) const {
  if (restricted_ == 0 && !problem.queued() && width_ < world().min()) {
    for (std::string& note : context_.similar_jobs(job_, world()))
      problem.add_notes(std::move(note));
  }
  return problem;
}

std::vector<RankCell> Rendezvous::RankCells() const {
  std::vector<RankCell> cells;
  for (const auto& [id, joiner] : joiners_) {
    if (joiner.held) continue;
    cells.push_back({joiner.call.session()->process().host(), joiner.positions(), joiner.width(),
                     v1::ALIVE, "to join"});
  }
  return cells;
}

void Rendezvous::CheckInvariants(Invariants& invariants) const {
  uint64_t width = 0;
  uint64_t survivor_width = 0;
  size_t applicants = 0;
  size_t with_position = 0;
  RankSet positions;
  for (const auto& [id, joiner] : joiners_) {
    invariants.AddWaiter(joiner.call.key(), joiner.deadline);
    invariants.Require(Contains(*joiner.call.session()), "a joiner's session is not listed");
    invariants.Require(SameSize(world(), joiner.request.world()),
                       "joiners disagree on the world size");
    invariants.Require(!positions.Intersects(joiner.positions()), "two joiners hold one position");
    positions.Add(joiner.positions());
    width += joiner.width();
    if (joiner.previous_rank) survivor_width += joiner.width();
    if (joiner.rights.applicant) ++applicants;
    if (!joiner.positions().empty()) ++with_position;
  }
  invariants.Require(width == width_ && survivor_width == survivor_width_ &&
                         applicants == applicants_ && with_position == by_position_.size() &&
                         joiners_.size() == ids_by_session_.size(),
                     "a rendezvous's counts differ from its joiners");
  invariants.Require(notifier_.has_value() == !joiners_.empty(),
                     "joiners wait without progress reports");
}

}  // namespace muster::core
