#include "server/core/torch/witness.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/time.h"
#include "proto/describe.h"
#include "server/core/roll_call.h"

namespace muster::core::torch {
namespace {

constexpr size_t kDescribedKeysMax = 20;
constexpr size_t kListedClientsMax = 4096;

// "for key `k`", or the empty string.
std::string DescribeWait(const Peer& peer) {
  if (peer.wait == nullptr) return "";
  for (const Wait::Key& key : peer.wait->keys) {
    if (!peer.wait->at_barrier && !key.listener) continue;
    return (peer.wait->at_barrier ? "at barrier " : "for key ") +
           Quoted(absl::StripPrefix(key.name, "/"));
  }
  return "";
}

}  // namespace

Witness::Witness(Context& context, std::string job) : context_(context), job_(std::move(job)) {}

void Witness::Connect(Peer& peer) { peers_[peer.link] = &peer; }

absl::Status Witness::Observe(Peer& peer, const Request& request) {
  if (request.op == Op::kPing && !workers_.empty()) Recognise(peer);
  for (size_t i = 0; i < request.keys.size(); ++i) {
    const absl::string_view key = request.keys[i];
    if (key == users_key_) continue;
    const std::optional<std::string> name = FamilyOf(key);
    if (!name) {
      users_key_.assign(key.data(), key.size());
      continue;
    }
    Family& family = families_[*name];
    family.users.insert(peer.link);
    const bool overwrites = Writes(request.op) && !family.written.emplace(key).second;
    if (request.op == Op::kWait && i == 0 && IsAgentKey(key)) {
      family.turnout.Expect(static_cast<uint32_t>(request.keys.size()), /*nodes=*/true);
    }
    const auto claim = request.op == Op::kSet ? ClaimOf(key, request.values[0]) : std::nullopt;
    if (!claim) continue;
    if (!claim->host.empty()) peer.process.set_host(claim->host);
    if (const auto refusal =
            overwrites ? family.turnout.Refuse(*claim, peer, job_) : std::nullopt) {
      Report(*refusal);
      return absl::FailedPreconditionError(refusal->message());
    }
    if (const auto contradiction = family.turnout.Add(*claim, peer, job_)) Report(*contradiction);
  }
  return absl::OkStatus();
}

void Witness::ExpectWorkers(std::vector<v1::Process> workers) {
  workers_ = std::move(workers);
  ranks_by_pid_.clear();
  saw_stranger_ = false;
  launched_ = {};
  launched_.Expect(static_cast<uint32_t>(workers_.size()), /*nodes=*/false);
  for (uint32_t rank = 0; rank < workers_.size(); ++rank) {
    ranks_by_pid_.emplace(workers_[rank].pid(), rank);
  }
  if (workers_.empty()) return;
  for (const auto& [link, peer] : peers_) Recognise(*peer);
}

void Witness::Recognise(Peer& peer) {
  // Pids repeat across hosts, and one host's launchers share addresses but never pids.
  std::vector<uint32_t> ranks;
  for (auto [it, end] = ranks_by_pid_.equal_range(peer.process.pid()); it != end; ++it) {
    const auto& addresses = workers_[it->second].addresses();
    if (std::count(addresses.begin(), addresses.end(), peer.process.addresses(0)) > 0) {
      ranks.push_back(it->second);
    }
  }
  if (ranks.size() == 1) {
    peer.process.set_host(workers_[ranks[0]].host());
    launched_.Add({.rank = ranks[0]}, peer, job_);
  } else {
    saw_stranger_ = true;
  }
  Attend();
}

std::vector<std::string> Witness::Disconnect(const Peer& peer) {
  peers_.erase(peer.link);
  launched_.Disconnect(peer);
  std::vector<std::string> stale;
  for (auto& [name, family] : families_) {
    family.users.erase(peer.link);
    family.turnout.Disconnect(peer);
    if (family.users.empty())
      stale.insert(stale.end(), family.written.begin(), family.written.end());
  }
  std::erase_if(families_, [](const auto& entry) { return entry.second.users.empty(); });
  return stale;
}

std::vector<v1::Problem> Witness::DescribeRanks() const {
  std::vector<v1::Problem> problems;
  bool told_absences = false;
  for (const auto& [name, family] : families_) {
    const std::vector<v1::Problem>& contradictions = family.turnout.contradictions();
    problems.insert(problems.end(), contradictions.begin(), contradictions.end());
    if (!family.turnout.incomplete()) continue;
    problems.push_back(family.turnout.Describe(job_, workers_));
    told_absences = true;
  }
  if (!told_absences && !peers_.empty() && !saw_stranger_ && launched_.incomplete()) {
    problems.push_back(launched_.Describe(job_, workers_));
  }
  return problems;
}

std::vector<v1::Problem> Witness::DescribeWaits() const {
  std::map<std::string, std::vector<const Peer*>> waiters;
  for (const auto& [link, peer] : peers_) {
    if (peer->wait != nullptr) waiters[DescribeWait(*peer)].push_back(peer);
  }
  std::vector<v1::Problem> problems;
  for (const auto& [what, peers] : waiters) {
    if (problems.size() == kDescribedKeysMax) break;
    v1::Problem& problem = problems.emplace_back();
    problem.set_message(absl::StrCat(peers.size(), " of ", Count(peers_.size(), "PyTorch client"),
                                     " in job ", Quoted(job_),
                                     peers.size() == 1 ? " waits " : " wait ", what));
    problem.add_notes(absl::StrCat(
        "waiting: ", Describe(peers.front()->process),
        peers.size() > 1 ? absl::StrCat(", and ", Count(peers.size() - 1, "other")) : ""));
  }
  return problems;
}

void Witness::Attend() {
  if (!review_.pending()) review_ = context_.After(kProgressInterval, [this] { Review(); });
}

void Witness::Review() {
  std::vector<v1::Problem> problems = DescribeRanks();
  std::erase_if(problems, [](const v1::Problem& p) { return p.code() == v1::Problem::CONFLICT; });
  bool any_wait = false;
  bool long_wait = false;
  for (const auto& [link, peer] : peers_) {
    if (peer->wait == nullptr) continue;
    any_wait = true;
    long_wait = long_wait || context_.now - peer->wait->since >= kProgressInterval;
  }
  if (any_wait || !problems.empty()) Attend();
  if (problems.empty() && long_wait) problems = DescribeWaits();

  std::string report;
  for (const v1::Problem& problem : problems) report += problem.SerializeAsString();
  if (std::exchange(last_report_, report) == report) return;
  for (const v1::Problem& problem : problems) Report(problem);
  if (problems.empty()) context_.effects.emplace_back(TorchFinding{{}});
}

void Witness::Report(const v1::Problem& problem) {
  context_.Log(Event::Type::kTorchProblem, job_, problem);
  context_.effects.emplace_back(TorchFinding{problem});
}

void Witness::AddStatus(v1::JobStatus& status, bool list_clients) const {
  for (v1::Problem& problem : DescribeRanks()) *status.add_waits() = std::move(problem);
  for (v1::Problem& problem : DescribeWaits()) *status.add_waits() = std::move(problem);
  status.set_torch_connections(status.torch_connections() + static_cast<uint32_t>(peers_.size()));
  if (!list_clients) return;
  const auto workers = families_.find("workers");
  RollCall roll(kListedClientsMax);
  for (const auto& [link, peer] : peers_) {
    std::optional<uint32_t> rank = launched_.RankOf(*peer);
    if (!rank && workers != families_.end()) rank = workers->second.turnout.RankOf(*peer);
    roll.Add(
        {rank ? RankSet::Of(*rank) : RankSet(), v1::ALIVE, &peer->process, DescribeWait(*peer)});
  }
  for (v1::MemberState& state : roll.States()) *status.add_torch_clients() = std::move(state);
}

}  // namespace muster::core::torch
