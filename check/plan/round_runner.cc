#include "check/plan/round_runner.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "check/plan/evaluate_nccl_network.h"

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

// Returns the part of `inventory` that another node needs to dial it.
Inventory ContactOf(const Inventory& inventory) {
  Inventory contact;
  contact.mutable_node()->set_host(inventory.node().host());
  *contact.mutable_node()->mutable_interfaces() = inventory.node().interfaces();
  contact.set_port(inventory.port());
  contact.set_network(inventory.network());
  return contact;
}

}  // namespace

absl::StatusOr<std::vector<TestRecord>> RoundRunner::Run(const Round& round, size_t number) {
  Instruction common;
  common.set_progress(absl::StrCat("round ", number, ": ", DescribeRound(round)));
  common.set_log_line(common.progress());
  common.set_backend(report_.backend());
  std::vector<TestRecord> records(round.tests.size());
  // A pair that cannot even connect fails at once, and with a better reason than NCCL would give.
  if (IsPairRound(round.kind)) {
    MUSTER_RETURN_IF_ERROR(DialPartners(round, common, records));
    common.clear_log_line();
  }

  std::map<int, TestPart> parts;
  for (size_t i = 0; i < records.size(); ++i) {
    if (records[i].failures.empty()) AddParts(round, number, round.tests[i], parts);
  }
  const auto give_part = [&parts](int node, Instruction& instruction) {
    if (parts.contains(node)) *instruction.mutable_test() = parts.at(node);
  };
  MUSTER_ASSIGN_OR_RETURN(auto responses, nodes_.Ask(common, give_part));
  const std::map<int, NodeResult> results = TakeEach(responses, &Response::mutable_test);
  for (const auto& [node, each] : results) {
    RecordNetwork(each.transport(), *report_.mutable_nodes(node));
    if (round.kind == Round::Kind::kSingleNode && !each.workers().empty())
      transports_[node] = each.transport();
  }
  for (size_t i = 0; i < records.size(); ++i) {
    if (records[i].failures.empty())
      records[i] = RecordTest(report_, round.tests[i].nodes, results);
  }
  return records;
}

void RoundRunner::AddParts(const Round& round, size_t number, const Round::Test& test,
                           std::map<int, TestPart>& parts) const {
  TestPart part;
  part.set_name(absl::StrCat(number, ".", test.nodes[0]));
  RankSet members;
  for (const int node : test.nodes) {
    members.Add(RankSet::Of(static_cast<uint32_t>(node)));
    part.set_world_size(part.world_size() + report_.nodes(node).workers());
  }
  part.set_nodes(members.ToString());
  part.set_is_pair(IsPairRound(round.kind));
  part.set_thorough(round.thorough);
  part.set_sweep(round.kind == Round::Kind::kWholeGroup || report_.nodes_size() == 1);
  for (const int node : test.nodes) {
    parts[node] = part;
    part.set_first_rank(part.first_rank() + report_.nodes(node).workers());
  }
}

absl::StatusOr<std::map<int, DialFailures>> RoundRunner::Dial(
    const Instruction& common, const std::function<std::set<int>(int node)>& targets) {
  const auto list_targets = [&](int node, Instruction& instruction) {
    for (const int target : targets(node)) {
      (*instruction.mutable_dial()->mutable_targets())[static_cast<uint32_t>(target)] =
          ContactOf(inventories_[static_cast<size_t>(target)]);
    }
  };
  MUSTER_ASSIGN_OR_RETURN(auto responses, nodes_.Ask(common, list_targets));
  return TakeEach(responses, &Response::mutable_dials);
}

absl::Status RoundRunner::DialPartners(const Round& round, const Instruction& common,
                                       std::vector<TestRecord>& records) {
  std::map<int, std::set<int>> partners;
  for (const Round::Test& test : round.tests) {
    partners[test.nodes[0]] = {test.nodes[1]};
    partners[test.nodes[1]] = {test.nodes[0]};
  }
  MUSTER_ASSIGN_OR_RETURN(auto dials,
                          Dial(common, [&partners](int node) { return partners[node]; }));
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

}  // namespace muster::check
