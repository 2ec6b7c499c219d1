#include "check/run/round_runner.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "check/plan/evaluate_nccl_network.h"
#include "check/run/connectivity.h"
#include "check/run/worker_runner.h"
#include "client/credentials.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

std::string DescribeRound(const Round& round) {
  const size_t tests = round.CountTests();
  if (tests == 0) return "a healthy pair, for comparison";
  switch (round.kind) {
    case Round::Kind::kSingleNode:
      return Count(tests, "node") + (tests == 1 ? " alone" : ", each alone");
    case Round::Kind::kPairs:
      return Count(tests, "pair");
    case Round::Kind::kLinkRetests:
      return Count(tests, "link") + " in doubt";
    default:
      return Count(round.tests[0].nodes.size(), "node") + " together";
  }
}

}  // namespace

RoundRunner::RoundRunner(Client& client, const Membership& me, const Options& options,
                         NodeGroup& group, const ProgressLine& progress,
                         const std::vector<Inventory>& inventories, Report& report)
    : client_(client),
      me_(me),
      options_(options),
      group_(group),
      progress_(progress),
      inventories_(inventories),
      report_(report) {}

absl::StatusOr<std::vector<TestRecord>> RoundRunner::Run(const Round& round, size_t number) {
  const std::string title = absl::StrCat("round ", number, ": ", DescribeRound(round));
  progress_.Announce(title, title);
  const auto mine =
      std::find_if(round.tests.begin(), round.tests.end(), [this](const Round::Test& test) {
        return std::binary_search(test.nodes.begin(), test.nodes.end(), me_.node_rank);
      });
  std::vector<TestRecord> records(round.tests.size());
  // A pair that cannot even connect fails at once, and with a better reason than NCCL would give.
  if (IsPairRound(round.kind)) {
    std::set<int> partner;
    if (mine != round.tests.end()) partner = {mine->nodes[0] + mine->nodes[1] - me_.node_rank};
    MUSTER_RETURN_IF_ERROR(DialPartners(round, partner, records));
  }

  NodeResult result;
  std::optional<TestSpec> spec;
  if (mine != round.tests.end() &&
      records[static_cast<size_t>(mine - round.tests.begin())].failures.empty()) {
    spec = {round.kind, round.thorough, mine->nodes, client_.address(),
            absl::StrCat(client_.job(), "/", me_.run_id, "/", number, ".", mine->nodes[0])};
    MUSTER_ASSIGN_OR_RETURN(spec->token, client_.TokenFor(spec->job));
    result = RunOwnWorkers(*spec, title);
  }
  MUSTER_ASSIGN_OR_RETURN(const auto results, group_.AllGather(result));
  for (const auto& [node, each] : results) {
    RecordNetwork(each.transport(), *report_.mutable_nodes(node));
    if (round.kind == Round::Kind::kSingleNode && !each.workers().empty())
      transports_[node] = each.transport();
  }
  if (spec && spec->nodes[0] == me_.node_rank) {
    // The test's first node removes the workers' job, which would only clutter `muster status`.
    absl::StatusOr<Client> client = Client::Create(WithCredentials(
        {spec->store, spec->job, absl::Seconds(1), nullptr, spec->token}, options_.credentials));
    if (client.ok()) client->Reset(/*force=*/true).IgnoreError();
  }
  for (size_t i = 0; i < records.size(); ++i) {
    if (records[i].failures.empty())
      records[i] = RecordTest(report_, round.tests[i].nodes, results);
  }
  return records;
}

absl::Status RoundRunner::DialPartners(const Round& round, const std::set<int>& partner,
                                       std::vector<TestRecord>& records) {
  MUSTER_ASSIGN_OR_RETURN(auto dials, DialAndGather(group_, me_, inventories_, partner));
  for (size_t i = 0; i < records.size(); ++i) {
    for (const int node : round.tests[i].nodes) {
      if (!dials.contains(node)) records[i].failures.emplace_back("a node vanished");
      for (const DialFailures::Failure& failure : dials[node].failures()) {
        // The test counts as a software fault only if all of its failures do.
        records[i].software_fault =
            failure.software_fault() && (records[i].failures.empty() || records[i].software_fault);
        records[i].failures.push_back(failure.problem().message());
        records[i].hint = failure.problem().hint();
      }
    }
  }
  return absl::OkStatus();
}

NodeResult RoundRunner::RunOwnWorkers(const TestSpec& test, const std::string& title) {
  const auto check_cancelled = [&] {
    progress_.Show(title);
    return group_.AnyLost(test.nodes) ? absl::AbortedError("a node of the test vanished")
                                      : absl::OkStatus();
  };
  const auto result = RunWorkers(MakeWorkerSpecs(options_, report_, test, me_.node_rank),
                                 options_.TimeoutOn(report_.backend() == "nccl"), check_cancelled);
  if (result.ok()) return *result;
  NodeResult failed;
  failed.add_workers()->set_current_phase("start-up");
  *failed.mutable_workers(0)->mutable_failure() = ToProblem(result.status());
  return failed;
}

}  // namespace muster::check
