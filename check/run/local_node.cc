#include "check/run/local_node.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/time.h"
#include "check/plan/compare_error_counters.h"
#include "check/probes/node_identity.h"
#include "check/run/connectivity.h"
#include "check/run/deep_stages.h"
#include "check/run/store_path.h"
#include "check/run/take_inventory.h"
#include "client/credentials.h"
#include "proto/messages.h"

namespace muster::check {

LocalNode::LocalNode(Client& client, const JoinOptions& join, const Options& options,
                     absl::Time started)
    : client_(client),
      join_(join),
      options_(options),
      me_(client.membership().value_or(Membership())),
      progress_(started),
      clock_(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch())) {}

absl::StatusOr<Response> LocalNode::CarryOut(const Instruction& instruction) {
  RemoveLastTestJob();
  if (instruction.backend() == "nccl" && !std::exchange(knows_backend_, true)) {
    for (const char* variable : {"NCCL_COMM_ID", "NCCL_COMM_BLOCKING"}) {
      if (Env(variable)) PrintInfo(absl::StrCat("ignoring ", variable, " for this check"));
    }
  }
  instruction.log_line().empty()
      ? progress_.Show(instruction.progress())
      : progress_.Announce(instruction.progress(), instruction.log_line());
  Response response;
  const Node& node = inventory_.node();
  if (instruction.has_identify() || instruction.has_take_inventory()) {
    MUSTER_RETURN_IF_ERROR(instruction.has_identify() ? Identify() : AddProbes());
    *response.mutable_inventory() = inventory_;
  } else if (instruction.has_load_gpus()) {
    counters_ = ReadCounters(node, options_);
    *response.mutable_deep() = RunLoadStage(node, options_);
  } else if (instruction.has_test_copies()) {
    *response.mutable_deep() = RunCopyStage(options_);
  } else if (instruction.has_compare_counters() && !counters_.empty()) {
    *response.mutable_deep() = CompareCounters(counters_, ReadCounters(node, options_));
  } else if (instruction.has_dial()) {
    *response.mutable_dials() = DialNodes(me_, inventory_, instruction.dial());
  } else if (instruction.has_test()) {
    MUSTER_ASSIGN_OR_RETURN(*response.mutable_test(), RunTest(instruction));
  }
  return response;
}

absl::Status LocalNode::Identify() {
  if (me_.node_count > 1) {
    MUSTER_ASSIGN_OR_RETURN(echo_server_, EchoServer::Start(Ip(), GreetingOf(me_, me_.node_rank)));
  }
  progress_.Show("looking at this node");
  inventory_ = IdentifyThisNode(join_.listed_as, me_.addresses, client_.active_address());
  return TestPathToStore(client_, me_, inventory_, options_.credentials);
}

absl::Status LocalNode::AddProbes() {
  MUSTER_ASSIGN_OR_RETURN(Inventory probed, TakeInventory(options_));
  probed.MergeFrom(inventory_);
  probed.set_clock(clock_);
  probed.set_port(echo_server_ != nullptr ? echo_server_->port() : 0);
  inventory_ = std::move(probed);
  return absl::OkStatus();
}

absl::StatusOr<NodeResult> LocalNode::RunTest(const Instruction& instruction) {
  const TestPart& part = instruction.test();
  TestSpec test = {part, instruction.backend() == "nccl", client_.address(),
                   absl::StrCat(client_.job(), "/", me_.run_id, "/", part.name())};
  MUSTER_ASSIGN_OR_RETURN(test.token, client_.TokenFor(test.job));
  MUSTER_ASSIGN_OR_RETURN(const RankSet nodes, RankSet::Parse(part.nodes()));
  if (part.first_rank() == 0) test_to_remove_ = test;
  const auto check_cancelled = [&] {
    progress_.Show(instruction.progress());
    return AnyLost(nodes) ? absl::AbortedError("a node of the test vanished") : absl::OkStatus();
  };
  absl::StatusOr<NodeResult> result = RunWorkers(MakeWorkerSpecs(options_, inventory_.node(), test),
                                                 options_.TimeoutOn(test.on_nccl), check_cancelled);
  if (result.ok()) return result;
  NodeResult failed;
  failed.add_workers()->set_current_phase("start-up");
  *failed.mutable_workers(0)->mutable_failure() = ToProblem(result.status());
  return failed;
}

bool LocalNode::AnyLost(const RankSet& nodes) {
  if (Now() < next_poll_) return false;
  const absl::StatusOr<AttemptState> state = client_.WatchAttempt(0, absl::ZeroDuration());
  next_poll_ = Now() + absl::Milliseconds(400);
  if (!state.ok()) return absl::IsCancelled(state.status());
  const auto is_in_test = [&nodes](int node) {
    return nodes.Contains(static_cast<uint32_t>(node));
  };
  return std::ranges::any_of(state->lost, [&](const RankReport& lost) {
    return std::ranges::any_of(lost.ranks, is_in_test);
  });
}

void LocalNode::RemoveLastTestJob() {
  const std::optional<TestSpec> test = std::exchange(test_to_remove_, std::nullopt);
  if (!test) return;
  absl::StatusOr<Client> client = Client::Create(WithCredentials(
      {test->store, test->job, absl::Seconds(1), nullptr, test->token}, options_.credentials));
  if (client.ok()) client->Reset(/*force=*/true).IgnoreError();
}

}  // namespace muster::check
