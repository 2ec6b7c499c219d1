#include "server/core/torch/traffic_observer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"
#include "proto/describe.h"
#include "server/core/common/rank_summary.h"

namespace muster::core::torch {
namespace {

constexpr size_t kDescribedKeysMax = 20;
constexpr size_t kListedClientsMax = 4096;

// Returns text such as "for key `k`", or the empty string if the client does not wait.
std::string DescribeWait(const Client& client) {
  if (client.wait == nullptr) return "";
  for (const Wait::Key& key : client.wait->keys) {
    if (!client.wait->at_barrier && !key.listener) continue;
    return (client.wait->at_barrier ? "at barrier " : "for key ") +
           Quoted(absl::StripPrefix(key.name, "/"));
  }
  return "";
}

}  // namespace

TrafficObserver::TrafficObserver(Context& context, std::string job)
    : context_(context), job_(std::move(job)) {}

void TrafficObserver::Connect(Client& client) { clients_[client.link] = &client; }

absl::Status TrafficObserver::Observe(Client& client, const Request& request) {
  if (request.op == Op::kPing && !workers_.empty()) MatchToWorker(client);
  // PyTorch before 2.5 sends no pid, so such a client may be any of the workers.
  if (client.process.pid() == 0) saw_other_process_ = true;
  for (size_t i = 0; i < request.keys.size(); ++i) {
    const absl::string_view key = request.keys[i];
    if (key == users_key_) continue;
    const std::optional<std::string> name = KeyGroupOf(key);
    if (!name) {
      users_key_.assign(key.data(), key.size());
      continue;
    }
    KeyGroup& key_group = key_groups_[*name];
    key_group.users.insert(client.link);
    const bool overwrites = Writes(request.op) && !key_group.written.emplace(key).second;
    if (request.op == Op::kWait && i == 0 && IsAgentKey(key)) {
      key_group.ranks_seen.Expect(static_cast<uint32_t>(request.keys.size()), /*nodes=*/true);
    }
    const auto claim = request.op == Op::kSet ? RankClaimOf(key, request.values[0]) : std::nullopt;
    // Under a launcher, any process may make a world of one, which has no peer to mislead.
    if (!claim || (claim->world_size == 1 && expects_workers())) continue;
    if (!claim->host.empty()) client.process.set_host(claim->host);
    if (const auto refusal =
            overwrites ? key_group.ranks_seen.Refuse(*claim, client, job_) : std::nullopt) {
      Report(*refusal);
      return absl::FailedPreconditionError(refusal->message());
    }
    if (const auto contradiction = key_group.ranks_seen.Add(*claim, client, job_))
      Report(*contradiction);
  }
  return absl::OkStatus();
}

void TrafficObserver::ExpectWorkers(std::vector<v1::Process> workers) {
  workers_ = std::move(workers);
  ranks_by_pid_.clear();
  saw_other_process_ = false;
  launched_ = {};
  launched_.Expect(static_cast<uint32_t>(workers_.size()), /*nodes=*/false);
  for (uint32_t rank = 0; rank < workers_.size(); ++rank) {
    ranks_by_pid_.emplace(workers_[rank].pid(), rank);
  }
  if (workers_.empty()) return;
  for (const auto& [link, client] : clients_) MatchToWorker(*client);
}

void TrafficObserver::MatchToWorker(Client& client) {
  // Match on both pid and address, since pids repeat across hosts and workers on one host share
  // addresses.
  std::vector<uint32_t> ranks;
  for (auto [it, end] = ranks_by_pid_.equal_range(client.process.pid()); it != end; ++it) {
    const auto& addresses = workers_[it->second].addresses();
    if (std::count(addresses.begin(), addresses.end(), client.process.addresses(0)) > 0) {
      ranks.push_back(it->second);
    }
  }
  if (ranks.size() == 1) {
    client.process.set_host(workers_[ranks[0]].host());
    launched_.Add({.rank = ranks[0]}, client, job_);
  } else {
    saw_other_process_ = true;
  }
  ScheduleReview();
}

std::vector<std::string> TrafficObserver::Disconnect(const Client& client) {
  clients_.erase(client.link);
  launched_.Disconnect(client);
  std::vector<std::string> stale;
  for (auto& [name, key_group] : key_groups_) {
    key_group.users.erase(client.link);
    key_group.ranks_seen.Disconnect(client);
    if (key_group.users.empty())
      stale.insert(stale.end(), key_group.written.begin(), key_group.written.end());
  }
  std::erase_if(key_groups_, [](const auto& entry) { return entry.second.users.empty(); });
  return stale;
}

std::vector<v1::Problem> TrafficObserver::DescribeRanks() const {
  std::vector<v1::Problem> problems;
  bool described_missing = false;
  for (const auto& [name, key_group] : key_groups_) {
    const std::vector<v1::Problem>& contradictions = key_group.ranks_seen.contradictions();
    problems.insert(problems.end(), contradictions.begin(), contradictions.end());
    if (!key_group.ranks_seen.incomplete()) continue;
    problems.push_back(key_group.ranks_seen.Describe(job_, workers_));
    described_missing = true;
  }
  if (!described_missing && !clients_.empty() && !saw_other_process_ && launched_.incomplete()) {
    problems.push_back(launched_.Describe(job_, workers_));
  }
  return problems;
}

std::vector<v1::Problem> TrafficObserver::DescribeWaits() const {
  std::map<std::string, std::vector<const Client*>> waiters;
  for (const auto& [link, client] : clients_) {
    if (client->wait != nullptr) waiters[DescribeWait(*client)].push_back(client);
  }
  std::vector<v1::Problem> problems;
  for (const auto& [what, clients] : waiters) {
    if (problems.size() == kDescribedKeysMax) break;
    v1::Problem& problem = problems.emplace_back();
    problem.set_message(
        absl::StrCat(clients.size(), " of ", Count(clients_.size(), "PyTorch client"), " in job ",
                     Quoted(job_), clients.size() == 1 ? " waits " : " wait ", what));
    problem.add_notes(absl::StrCat(
        "waiting: ", Describe(clients.front()->process),
        clients.size() > 1 ? absl::StrCat(", and ", Count(clients.size() - 1, "other")) : ""));
  }
  return problems;
}

void TrafficObserver::ScheduleReview() {
  if (!review_.pending()) review_ = context_.After(kProgressInterval, [this] { Review(); });
}

void TrafficObserver::Review() {
  std::vector<v1::Problem> problems = DescribeRanks();
  std::erase_if(problems, [](const v1::Problem& p) { return p.code() == v1::Problem::CONFLICT; });
  bool any_wait = false;
  bool long_wait = false;
  for (const auto& [link, client] : clients_) {
    if (client->wait == nullptr) continue;
    any_wait = true;
    long_wait = long_wait || context_.now - client->wait->since >= kProgressInterval;
  }
  if (any_wait || !problems.empty()) ScheduleReview();
  if (problems.empty() && long_wait) problems = DescribeWaits();

  std::string report;
  for (const v1::Problem& problem : problems) report += problem.SerializeAsString();
  if (std::exchange(last_report_, report) == report) return;
  for (const v1::Problem& problem : problems) Report(problem);
  if (problems.empty()) context_.effects.emplace_back(TorchFinding{{}});
}

void TrafficObserver::Report(const v1::Problem& problem) {
  context_.Log(Event::Type::kTorchProblem, job_, problem);
  context_.effects.emplace_back(TorchFinding{problem});
}

void TrafficObserver::AddStatus(v1::JobStatus& status, bool list_clients) const {
  for (v1::Problem& problem : DescribeRanks()) *status.add_waits() = std::move(problem);
  for (v1::Problem& problem : DescribeWaits()) *status.add_waits() = std::move(problem);
  status.set_torch_connections(status.torch_connections() + static_cast<uint32_t>(clients_.size()));
  if (!list_clients) return;
  const auto workers = key_groups_.find("workers");
  RankSummary rank_summary(kListedClientsMax);
  for (const auto& [link, client] : clients_) {
    std::optional<uint32_t> rank = launched_.RankOf(*client);
    if (!rank && workers != key_groups_.end()) rank = workers->second.ranks_seen.RankOf(*client);
    rank_summary.Add({rank ? RankSet::Of(*rank) : RankSet(), v1::ALIVE, &client->process,
                      DescribeWait(*client)});
  }
  for (v1::MemberState& state : rank_summary.States())
    *status.add_torch_clients() = std::move(state);
}

}  // namespace muster::core::torch
