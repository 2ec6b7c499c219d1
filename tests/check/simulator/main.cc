// Checks a SimulatedCluster, and prints what that found and cost as JSON.
//
// `simulate_check judge NODES FAULTS` runs only the judging, without a store. FAULTS may also have
// "deep" and "every-pair", for those flags of the check.
//
// `simulate_check store NODES FAULTS [NODE:STEP:WHEN]...` gives each node a thread and a real
// client of the store at MUSTER_ADDR. Each further argument makes a node leave in a step, which
// counts from 0. WHEN is "working" or "judging", or "stalls" for a judge that does not go on until
// the others have finished. NODE:0:publishing leaves instead of publishing the verdict. With
// "reports" among the FAULTS, every node asks for the whole report.
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <ctime>
#include <iostream>
#include <latch>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "base/error.h"
#include "base/this_host.h"
#include "check/plan/judge.h"
#include "check/report/render_report.h"
#include "check/run/take_part.h"
#include "proto/messages.h"
#include "tests/check/simulator/simulated_cluster.h"

namespace muster::check {
namespace {

using Json = nlohmann::json;

double ThreadCpuSeconds() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
}

// Calls a function before each step, and leaves the rest to other Nodes.
class ObservedNodes final : public Nodes {
 public:
  ObservedNodes(Nodes& nodes, std::function<void(int step)> before_step)
      : nodes_(nodes), before_step_(std::move(before_step)) {}

  absl::StatusOr<std::map<int, Response>> Ask(const Instruction& common,
                                              const Instruct& instruct) override {
    before_step_(steps_++);
    return nodes_.Ask(common, instruct);
  }
  const std::map<int, LostNode>& lost() const override { return nodes_.lost(); }
  absl::StatusOr<std::map<int, Inventory>> FetchBlocked() override { return nodes_.FetchBlocked(); }
  int steps() const { return steps_; }

 private:
  Nodes& nodes_;
  const std::function<void(int step)> before_step_;
  int steps_ = 0;
};

class NodesWithoutStore final : public Nodes {
 public:
  NodesWithoutStore(const SimulatedCluster& cluster, int count)
      : cluster_(cluster), count_(count) {}

  absl::StatusOr<std::map<int, Response>> Ask(const Instruction& common,
                                              const Instruct& instruct) override {
    std::map<int, Response> responses;
    for (int node = 0; node < count_; ++node) {
      Instruction instruction = common;
      if (instruct) instruct(node, instruction);
      responses[node] = cluster_.Respond(node, instruction);
    }
    return responses;
  }
  const std::map<int, LostNode>& lost() const override { return lost_; }
  absl::StatusOr<std::map<int, Inventory>> FetchBlocked() override {
    return std::map<int, Inventory>();
  }

 private:
  const SimulatedCluster& cluster_;
  const int count_;
  const std::map<int, LostNode> lost_;
};

struct Simulation {
  absl::StatusOr<Report> Judge(Nodes& nodes) const {
    Options options;
    options.deep = absl::StrContains(faults, "deep");
    options.all_pairs = absl::StrContains(faults, "every-pair");
    return JudgeNodes(nodes, {"run", node_count, node_count}, options);
  }
  bool Leaves(int node, int step, const char* when) const {
    return departures.contains(absl::StrCat(node, ":", step, ":", when));
  }

  int node_count;
  std::string faults;
  std::set<std::string> departures;
  SimulatedCluster cluster{faults};
};

Json DescribeReport(const Report& report) {
  Json findings = Json::array();
  for (const Finding& finding : report.findings()) {
    findings.push_back({Verdict_Name(finding.verdict())});
    for (const std::string& host : finding.hosts()) findings.back().push_back(host);
  }
  return {{"findings", findings},
          {"rounds", report.rounds()},
          {"group_size", report.group_size()},
          {"digest", std::hash<std::string>()(ToJson(report))}};
}

Json RunJudge(const Simulation& simulation) {
  NodesWithoutStore nodes(simulation.cluster, simulation.node_count);
  const Report report = simulation.Judge(nodes).value();
  const size_t text_bytes = Render(MakeSummary(report)).size() + RenderHtml(report).size();
  const double seconds = ThreadCpuSeconds();
  Json json = DescribeReport(report);
  json["cpu_seconds"] = seconds;
  json["text_bytes"] = text_bytes;
  return json;
}

// Returns the bytes that have passed over each of this process's TCP connections, in ascending
// order.
std::vector<uint64_t> BytesByConnection(int descriptors) {
  std::vector<uint64_t> bytes;
  for (int fd = 0; fd < descriptors; ++fd) {
    tcp_info info = {};
    socklen_t size = sizeof(info);
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0)
      bytes.push_back(info.tcpi_bytes_received + info.tcpi_bytes_acked);
  }
  std::ranges::sort(bytes);
  return bytes;
}

struct NodeRun {
  absl::StatusOr<Client> client;
  absl::StatusOr<CheckResult> result;
  int steps = 0;
  std::string published_verdict;
  double cpu_seconds = 0;
};

absl::StatusOr<CheckResult> RunNode(const Simulation& simulation, int node, NodeRun& run,
                                    std::latch& others_finished) {
  MUSTER_RETURN_IF_ERROR(run.client.status());
  Client& client = *run.client;
  MUSTER_RETURN_IF_ERROR(
      client.Join({.world_size = simulation.node_count, .rank = node, .sized_in_nodes = true})
          .status());
  const auto carry_out = [&](const Instruction& instruction) {
    if (simulation.Leaves(node, run.steps++, "working")) client.Close();
    return simulation.cluster.Respond(node, instruction);
  };
  const auto before_step = [&](int step) {
    if (simulation.Leaves(node, step, "judging")) client.Close();
    if (simulation.Leaves(node, step, "stalls")) others_finished.wait();
  };
  const auto judge = [&](Nodes& nodes) {
    ObservedNodes observed(nodes, before_step);
    absl::StatusOr<Report> report = simulation.Judge(observed);
    before_step(observed.steps());
    return report;
  };
  const auto publish = [&](const Report& report) {
    if (simulation.Leaves(node, 0, "publishing")) return client.Close();
    run.published_verdict = Verdict_Name(report.verdict());
  };
  const bool has_stall = std::ranges::any_of(
      simulation.departures, [](const std::string& each) { return each.ends_with("stalls"); });
  return TakePart(client, {carry_out, judge, has_stall ? absl::Seconds(5) : absl::Minutes(2),
                           absl::StrContains(simulation.faults, "reports"), publish});
}

Json RunWithStore(const Simulation& simulation) {
  // The clients are never destroyed, since that takes a moment for each.
  auto& runs = *new std::vector<NodeRun>(static_cast<size_t>(simulation.node_count));
  std::latch others_finished(simulation.node_count - 1);
  std::vector<std::thread> threads;
  // Thousands of clients that connected at once would starve each other in one process.
  for (NodeRun& run : runs) {
    run.client = Client::Create({.on_progress = [](const std::string& /*text*/) {}});
    if (run.client.ok()) run.client->AwaitStore(absl::Minutes(1)).IgnoreError();
  }
  threads.reserve(runs.size());
  for (int node = 0; NodeRun & each : runs) {
    threads.emplace_back([&, node = node++, &run = each] {
      run.result = RunNode(simulation, node, run, others_finished);
      run.cpu_seconds = ThreadCpuSeconds();
      if (node > 0) others_finished.count_down();
    });
  }
  for (std::thread& thread : threads) thread.join();

  Json json = {{"errors", Json::object()}};
  std::set<std::string> texts;
  std::vector<double> cpu_seconds;
  int reports = 0;
  for (size_t node = 0; node < runs.size(); ++node) {
    const absl::StatusOr<CheckResult>& result = runs[node].result;
    cpu_seconds.push_back(runs[node].cpu_seconds);
    if (!runs[node].published_verdict.empty())
      json["published"][absl::StrCat(node)] = runs[node].published_verdict;
    if (!result.ok()) {
      json["errors"][absl::StrCat(node)] = Error(result.status()).headline();
      continue;
    }
    texts.insert(Render(result->summary));
    if (result->report) texts.insert(Render(MakeSummary(*result->report)));
    reports += result->report ? 1 : 0;
    if (result->has_judged) json.update(DescribeReport(*result->report));
    if (result->has_judged) json["steps"] = runs[node].steps;
  }
  json["different_texts"] = texts.size();
  json["reports"] = reports;
  std::ranges::sort(cpu_seconds);
  json["cpu_seconds_by_node"] = cpu_seconds;
  json["bytes_by_node"] = BytesByConnection(8 * simulation.node_count + 1000);
  // Closing a client takes a moment, so they all do it at once.
  std::vector<std::jthread> closers;
  for (NodeRun& run : runs) {
    if (run.client.ok()) closers.emplace_back([&run] { run.client->Close(); });
  }
  return json;
}

}  // namespace
}  // namespace muster::check

int main(int argc, char** argv) {
  namespace check = muster::check;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 3 || (words[0] != "judge" && words[0] != "store")) {
    std::cerr << "usage: simulate_check judge|store NODES FAULTS [NODE:STEP:WHEN]...\n";
    return 2;
  }
  muster::RaiseFileLimit();
  // Debian's Abseil searches for deadlocks at every lock, which is slow with thousands of threads.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const check::Simulation simulation = {
      std::stoi(words[1]), words[2], {words.begin() + 3, words.end()}};
  std::cout << (words[0] == "judge" ? check::RunJudge(simulation) : check::RunWithStore(simulation))
            << "\n"
            << std::flush;
  std::_Exit(0);
}
