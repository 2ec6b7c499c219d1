// The part of Launchers that keeps excluded hosts out of the run's attempts. The launchers decide
// which hosts the evidence points at. The store only makes sure that enough nodes remain.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/attempt_result.h"
#include "proto/messages.h"
#include "server/core/launchers/launchers.h"
#include "server/core/launchers/name_hosts.h"

namespace muster::core {

bool Launchers::IsExcluded(const std::string& host) const {
  return run_ != nullptr && run_->history().exclusions.contains(host);
}

void Launchers::AddExclusions(v1::JobStatus& status) const {
  if (!RunGoesOn()) return;
  for (const auto& [host, exclusion] : run_->history().exclusions)
    (*status.add_exclusions() = exclusion).clear_store_id();
}

void Launchers::Classify(const WaitingLauncher& joiner) {
  const Session& session = *joiner.call.session();
  excluded_outsiders_.erase(session.serial());
  excluded_of_run_.erase(session.serial());
  if (joiner.is_unchecked || IsExcluded(session.process().host())) {
    excluded_joiners_.insert(session.serial());
    if (!joiner.node_rank) excluded_outsiders_.insert(session.serial());
    if (!joiner.run_id.empty()) excluded_of_run_.insert(session.serial());
    holds_to_update_.insert(session.serial());
  } else if (excluded_joiners_.erase(session.serial()) > 0) {
    holds_to_update_.erase(session.serial());
    hooks_.hold(session, false);
  }
}

void Launchers::ClassifyAll() {
  for (const auto& [serial, joiner] : joiners_) Classify(joiner);
}

uint32_t Launchers::CountUsableJoinersOfRun() const {
  return CountJoinersOfRun() - static_cast<uint32_t>(excluded_of_run_.size());
}

uint32_t Launchers::CountNodesWithout(const std::set<std::string>& hosts) const {
  const auto is_usable = [&](const std::string& host) {
    return !hosts.contains(host) && !IsExcluded(host);
  };
  uint32_t count = 0;
  for (const int node_rank : run_->nodes().in_contact().ToVector())
    count += is_usable(run_->nodes()[static_cast<uint32_t>(node_rank)].host) ? 1 : 0;
  for (const auto& [serial, joiner] : joiners_) {
    if (!joiner.node_rank && joiner.may_be_spare && !joiner.is_unchecked &&
        is_usable(joiner.call.session()->process().host())) {
      ++count;
    }
  }
  return count;
}

void Launchers::CarryOut(const std::string& host, const v1::RestartPlan& plan) {
  for (const std::string& note : plan.notes()) run_->AddNote(note);
  // Only what the launchers have concluded from failures is theirs to take back.
  std::vector<std::string> readmitted;
  for (const auto& [excluded, exclusion] : run_->history().exclusions) {
    if (exclusion.evidence() == v1::Exclusion::FAILURES &&
        std::ranges::count(plan.readmit(), excluded) > 0) {
      readmitted.push_back(excluded);
    }
  }
  Readmit(readmitted, plan.readmit_reason());
  if (!plan.has_exclude() || IsExcluded(host)) return;
  if (CountNodesWithout({host}) < hooks_.world().min() ||
      run_->history().exclusions.size() >= kExclusionsMax) {
    return run_->AddNote(
        absl::StrCat(host, " stays in the job, since too few nodes would remain, although ",
                     plan.exclude().reason()));
  }
  v1::Exclusion exclusion = plan.exclude();
  exclusion.set_host(host);
  run_->Exclude(exclusion);
  run_->AddNote(Describe(exclusion));
  ClassifyAll();
  OnNews(/*for_all=*/true);
}

void Launchers::NoteClaim(const Session& session, const v1::Exclusion& exclusion) {
  // This store knows better whether one of its own exclusions still holds.
  if (exclusion.store_id() == context_.options.store_id) return;
  (claims_[session.serial()] = exclusion).set_host(session.process().host());
  ApplyClaims();
}

void Launchers::ApplyClaims() {
  if (run_ == nullptr || claims_.empty()) return;
  for (const auto& [serial, exclusion] : std::exchange(claims_, {})) {
    const WaitingLauncher& joiner = joiners_.at(serial);
    if (joiner.run_id != run_->attempt().run_id() || IsExcluded(exclusion.host()) ||
        run_->history().exclusions.size() >= kExclusionsMax) {
      continue;
    }
    // A check that runs beside another launcher's workers may fail only because they hold the GPUs.
    bool host_trains = false;
    for (const int node_rank : run_->nodes().running().ToVector())
      host_trains |= run_->nodes()[static_cast<uint32_t>(node_rank)].host == exclusion.host();
    if (host_trains) continue;
    run_->Exclude(exclusion);
    if (exclusion.store_id().empty()) run_->AddNote(Describe(exclusion));
    untold_spares_.insert(serial);
    ClassifyAll();
    OnNews(/*for_all=*/false);
  }
}

void Launchers::Readmit(const std::vector<std::string>& hosts, const std::string& reason) {
  if (hosts.empty()) return;
  for (const std::string& host : hosts) run_->Readmit(host, reason);
  run_->AddNote(absl::StrCat(NameOrCountHosts(hosts), hosts.size() == 1 ? " is" : " are",
                             " no longer excluded: ", reason));
  ClassifyAll();
  OnNews(/*for_all=*/true);
}

void Launchers::ReadmitIfShort(bool may_start) {
  std::set<std::string> hosts;
  size_t usable = joiners_.size() - excluded_joiners_.size();
  const bool is_short =
      may_start && usable < hooks_.world().min() && joiners_.size() >= hooks_.world().min();
  for (const uint64_t serial : is_short ? excluded_joiners_ : std::set<uint64_t>()) {
    const WaitingLauncher& joiner = joiners_.at(serial);
    const std::string& host = joiner.call.session()->process().host();
    if (joiner.is_unchecked || !IsExcluded(host) ||
        run_->history().exclusions.at(host).evidence() != v1::Exclusion::FAILURES)
      continue;
    if (usable < hooks_.world().min() || hosts.contains(host)) {
      hosts.insert(host);
      ++usable;
    }
  }
  if (!is_short || usable < hooks_.world().min()) {
    readmission_timer_ = {};
    short_since_.reset();
    return;
  }
  // A scheduler may be replacing a node, and a new one is better than a suspect.
  const absl::Time due = short_since_.emplace(short_since_.value_or(context_.now)) +
                         FromProto(hooks_.world().last_call());
  if (context_.now < due) {
    readmission_timer_ = context_.timers.At(due, hooks_.changed);
  } else {
    Readmit({hosts.begin(), hosts.end()}, "the job has too few other nodes");
  }
}

}  // namespace muster::core
