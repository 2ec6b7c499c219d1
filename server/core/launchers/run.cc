#include "server/core/launchers/run.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/stable_hash.h"
#include "base/time.h"
#include "proto/describe.h"
#include "proto/lease.h"
#include "proto/messages.h"
#include "proto/problem.h"

namespace muster::core {
namespace {

// Limits the works of an attempt, which are saved again with every change to it.
constexpr size_t kDifferentWorksMax = 256;

// Returns the nodes in `text` that an attempt of `count` nodes has.
RankSet ParseNodes(const std::string& text, uint32_t count) {
  return RankSet::Parse(text).value_or(RankSet()).Intersection(RankSet::Span(0, count));
}

int Severity(const v1::Ending& ending) {
  return ending.last() ? 2 : ending.outcome() == v1::Ending::FAILED ? 1 : 0;
}

v1::Proposal Success() {
  v1::Proposal proposal;
  proposal.mutable_ending()->set_outcome(v1::Ending::FINISHED);
  proposal.mutable_ending()->set_cause("every rank exited");
  proposal.mutable_ending()->set_last(true);
  return proposal;
}

}  // namespace

Run::Run(Context& context, const std::string& job, v1::AttemptInfo attempt, bool is_latest,
         RunHistory history, Hooks hooks)
    : context_(context),
      job_(job),
      attempt_(std::move(attempt)),
      hooks_(std::move(hooks)),
      history_(std::move(history)),
      started_here_(is_latest),
      is_latest_(is_latest),
      nodes_(context, attempt_.node_count(), FromProto(attempt_.lease()),
             [this](uint32_t node_rank) { OnNodeChanged(node_rank); }),
      quiet_since_(context.now),
      record_(context.changes, {RecordKind::kRun, job, ""}, [this] { return Save(); }) {}

void Run::Apply(const Session& session, const v1::NodeReport& report, uint32_t spares) {
  const uint32_t node_rank = report.place().node_rank();
  record_.MarkChanged();
  is_latest_ = is_latest_ || report.lease_holds();
  may_be_superseded_ = may_be_superseded_ || report.may_be_superseded();
  history_.has_outsiders = history_.has_outsiders || report.run_has_outsiders();
  if (report.has_last_word_age())
    last_word_ = std::min(last_word_, context_.now - AtLeast(FromProto(report.last_word_age())));
  nodes_.Update(node_rank, [&](NodeTable::Node& node) {
    if (node.workers == v1::NodeReport::RUNNING) node.workers = report.workers();
    node.leaving = node.leaving || report.leaving() || report.from_keeper();
    if (report.from_keeper()) return;
    node.host = session.process().host();
    node.addresses.assign(session.process().addresses().begin(),
                          session.process().addresses().end());
    node.contact = report.contact();
    node.first_rank = report.place().rank();
    node.session = session.serial();
    node.heard = context_.now;
    node.silent = node.dead = false;
  });
  if (!report.from_keeper()) AddParticipant(session, report);
  if (!report.work().empty() && works_.size() < kDifferentWorksMax) works_.insert(report.work());
  if (launch_id_.empty()) launch_id_ = report.launch_id();
  if (report.has_leader() && node_rank == 0 && !leader_) {
    leader_ = report.leader();
    hooks_.on_news(/*for_all=*/true);
  }
  if (report.has_unreachable() && !unreachable_.Contains(node_rank)) {
    if (unreachable_.empty()) first_unreachable_ = report.unreachable();
    unreachable_.Add(RankSet::Of(node_rank));
    hooks_.on_news(/*for_all=*/false);
  }
  for (const uint32_t digest : report.failure_digests()) {
    if (nodes_by_digest_.size() < attempt_.world_size() || nodes_by_digest_.contains(digest))
      nodes_by_digest_[digest].Add(RankSet::Of(node_rank));
  }
  if (report.leaving_for() != v1::Ending::TRIGGER_UNSPECIFIED) left_for_ = report.leaving_for();
  killed_ranks_.Add(ParseNodes(report.killed_ranks(), attempt_.world_size()));
  if (report.all_workers_started() && !std::exchange(all_workers_started_, true))
    hooks_.on_news(/*for_all=*/false);
  ApplyNewsOfOthers(report);
  if (node_rank == 0 && !report.from_keeper() && !report.has_proposal()) ApplyWatchNews(report);

  // Workers may all finish just as a node asks for a restart. The job is then done.
  if (nodes_.finished().size() == nodes_.size() ||
      report.proposal().ending().outcome() == v1::Ending::FINISHED) {
    if (!over() || (stopped_at_ && !succeeded())) ending_.reset();
    End(Success());
  } else if (report.has_proposal()) {
    // An earlier store may have counted a restart, or ended the run, and that stands.
    if (report.proposal().confirmed() && ending_ &&
        Severity(report.proposal().ending()) > Severity(ending_->ending())) {
      ending_.reset();
    }
    End(ResolveProposal(report.proposal(), spares));
  }
}

void Run::ApplyNewsOfOthers(const v1::NodeReport& report) {
  const RankSet finished = ParseNodes(report.finished_nodes(), nodes_.size());
  for (const int node_rank : finished.Minus(finished.Intersection(nodes_.finished())).ToVector()) {
    nodes_.Update(static_cast<uint32_t>(node_rank), [](NodeTable::Node& node) {
      if (node.workers == v1::NodeReport::RUNNING) node.workers = v1::NodeReport::FINISHED;
    });
  }
  const RankSet dead = ParseNodes(report.dead_nodes(), nodes_.size());
  for (const int node_rank : dead.Minus(dead.Intersection(nodes_.left())).ToVector())
    nodes_.Update(static_cast<uint32_t>(node_rank),
                  [](NodeTable::Node& node) { node.dead = true; });
}

void Run::ApplyWatchNews(const v1::NodeReport& report) {
  if (report.has_stall() && (!stall_ || stall_->culprits() != report.stall().culprits())) {
    context_.Log(Event::Type::kJobStalled, job_,
                 absl::StrCat("job ", Quoted(job_), ": ", DescribeStall(report.stall()).message()));
  }
  stall_ = report.has_stall() ? std::optional(report.stall()) : std::nullopt;
  stalled_at_ = context_.now - FromProto(report.stalled_for());
  stragglers_ = report.stragglers();
}

void Run::AddWatchStatus(v1::JobStatus& status) const {
  if (ending_) return;
  if (stall_) *status.mutable_stall() = *stall_;
  *status.mutable_stragglers() = stragglers_;
}

std::optional<absl::Time> Run::NoProgressSince() const {
  if (stall_) return stalled_at_;
  return ending_ ? std::optional(ended_at_) : std::nullopt;
}

bool Run::Renew(uint32_t node_rank) {
  nodes_.Update(node_rank, [this](NodeTable::Node& node) {
    node.heard = context_.now;
    node.silent = node.dead = false;
  });
  return IsLatest() && !nodes_[node_rank].leaving && context_.now <= context_.authority_until;
}

void Run::Disconnect(uint32_t node_rank) {
  nodes_.Update(node_rank, [](NodeTable::Node& node) { node.session.reset(); });
}

void Run::SetJoining(uint32_t node_rank, bool joining) {
  nodes_.Update(node_rank, [joining](NodeTable::Node& node) {
    node.joining = joining;
    node.has_joined = true;
  });
}

void Run::End(v1::Proposal ending) {
  if (ending_) return;
  ending_ = std::move(ending);
  ending_->set_confirmed(true);
  if (!ending_before_stop_) ended_at_ = context_.now;
  record_.MarkChanged();
  hooks_.on_news(/*for_all=*/true);
  hooks_.on_ended();
}

void Run::Stop(v1::Ending ending) {
  if (over()) return;
  stopped_at_ = context_.now;
  if (ending_) {
    ending_before_stop_ = std::exchange(ending_, std::nullopt)->ending();
    AddNote(ending.cause());
  }
  v1::Proposal proposal;
  *proposal.mutable_ending() = std::move(ending);
  End(std::move(proposal));
}

void Run::SkipDelay() {
  ending_->set_skips_delay(true);
  record_.MarkChanged();
  hooks_.on_news(/*for_all=*/true);
}

void Run::SetNotice(const v1::Problem& notice) {
  notice_ = notice;
  hooks_.on_news(/*for_all=*/true);
}

bool Run::AddParticipant(const Session& session, const v1::NodeReport& report) {
  // A pod that replaces another has the same host name, and may be given the same namespace id.
  const std::string identity = absl::StrCat(
      session.process().host(), " ", report.contact().network(), " ", report.contact().address());
  if (over()) record_.MarkChanged();
  return history_.participants.insert(HashOfName(identity, UINT32_MAX)).second;
}

bool Run::IsOfSameLaunch(const v1::NodeReport& report) const {
  return !launch_id_.empty() && report.launch_id() == launch_id_ && works_.contains(report.work());
}

void Run::OnNodeChanged(uint32_t node_rank) {
  const NodeTable::Node& node = nodes_[node_rank];
  if (!nodes_.in_contact().empty()) {
    quiet_since_.reset();
  } else if (!quiet_since_) {
    // A node that has fallen silent has had its time to reconnect already.
    quiet_since_ = node.silent ? context_.now - kResumeGrace : context_.now;
  }
  if (nodes_.left().Contains(node_rank)) record_.MarkChanged();
  if (nodes_.silent().Contains(node_rank) && node.first_rank) hooks_.on_silent(*node.first_rank);
  // Every node watches node 0, and the store's host waits for the last workers to stop.
  const bool was_last_to_work =
      ending_ && nodes_.working().empty() && !std::exchange(all_have_stopped_, true);
  hooks_.on_news(/*for_all=*/(node_rank == 0 && !nodes_.working().Contains(0)) || was_last_to_work);
}

bool Run::IsLatest() const {
  // A later attempt would have needed one of this attempt's nodes, or else word from all of them
  // that their workers were gone and other launchers to take over.
  return is_latest_ || (nodes_.unreported().empty() && !may_be_superseded_ && !superseded_);
}

absl::Time Run::NextAttemptAllowedAt() const {
  const bool is_unfinished = !nodes_.stopped().empty();
  const bool has_witness = !nodes_.unfinished_in_contact().empty() || nodes_.running().empty();
  if (!ending_ || over() || !is_unfinished || !has_witness || !IsLatest())
    return absl::InfiniteFuture();
  if (nodes_.awaited().empty()) return absl::InfinitePast();
  return std::max(LeaseOutlivedAt(std::max(nodes_.LastHeardOfAwaited(), last_word_),
                                  FromProto(attempt_.lease())),
                  nodes_.in_contact().Intersects(nodes_.awaited()) ? context_.grace_until
                                                                   : absl::InfinitePast());
}

absl::Time Run::WorkersGoneAt() const {
  if (nodes_.running().empty()) return absl::InfinitePast();
  // Nodes that the store cannot reach renew each other's leases until one of them has stopped.
  if (!nodes_.working().empty() || nodes_.stopped().empty()) return absl::InfiniteFuture();
  absl::Time heard = last_word_;
  for (const int node_rank : nodes_.running().ToVector())
    heard = std::max(heard, nodes_[static_cast<uint32_t>(node_rank)].heard);
  return LeaseOutlivedAt(heard, FromProto(attempt_.lease()));
}

absl::Time Run::NewRunAllowedAt() const {
  if (nodes_.left().size() == nodes_.size() || (over() && nodes_.running().empty()))
    return absl::InfinitePast();
  if (!quiet_since_) return absl::InfiniteFuture();
  return std::max(*quiet_since_ + kResumeGrace, context_.grace_until);
}

std::optional<v1::Problem> Run::DescribeObstacle() const {
  const auto problem = [](std::string message, std::string note, std::string hint) {
    return MakeProblem(v1::Problem::TIMED_OUT, std::move(message), {std::move(note)},
                       std::move(hint));
  };
  const std::string number = absl::StrCat("attempt ", attempt_.number());
  const std::string rerun =
      "to train on, make sure that those nodes' workers are gone, and start "
      "the job again on every node";
  if (!ending_ && !nodes_.unfinished_in_contact().empty()) return std::nullopt;
  if (ending_ && !nodes_.working().empty()) {
    return problem("the last attempt is still stopping",
                   absl::StrCat(number, " has ended; waiting for the workers of ",
                                nodes_.Describe(nodes_.working()), " to stop"),
                   "");
  }
  if (ending_ && !over() && !nodes_.preparing().empty()) {
    return problem(
        "the next attempt is being prepared",
        absl::StrCat(number, " has ended; waiting for ", nodes_.Describe(nodes_.preparing()),
                     " to finish a check, or the pause before the restart"),
        "");
  }
  if (NextAttemptAllowedAt() != absl::InfiniteFuture()) {
    return problem(
        "the last attempt is still stopping",
        absl::StrCat(number, " has ended; waiting for ", nodes_.Describe(nodes_.awaited()),
                     " to join again, or for a lease of ",
                     DescribeDuration(FromProto(attempt_.lease())), " to run out"),
        "");
  }
  if (!nodes_.running().empty() && nodes_.unfinished_in_contact().empty()) {
    return problem("the job may still be running, or may have finished",
                   absl::StrCat("the store has no contact with ", nodes_.Describe(nodes_.running()),
                                " of ", number, ", whose workers can carry on without it"),
                   "restore their path to the store; or, " + rerun);
  }
  if (!IsLatest()) {
    return problem("the job may have gone on without these nodes, or may have finished",
                   absl::StrCat("the store lost its state, and cannot tell whether ", number,
                                " was followed by another"),
                   "if it is neither running nor done, start it again on every node");
  }
  return problem("the job may have finished",
                 absl::StrCat(nodes_.Describe(nodes_.left().Minus(nodes_.finished())),
                              " left without saying whether the workers had succeeded"),
                 "if it is not done, start it again on every node");
}

std::optional<uint32_t> Run::checker() const {
  if (nodes_.in_contact().empty()) return std::nullopt;
  return nodes_.in_contact().first();
}

}  // namespace muster::core
