#include "check/check.h"

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "check/crew.h"
#include "check/inventory.h"
#include "check/verdict.h"
#include "gpu/vigil.h"
#include "muster/client.h"

namespace muster::check {
namespace {

// nccl-tests' defaults, and as much as TCP moves in about the same time.
constexpr uint64_t kNcclBytes = uint64_t{32} << 20;
constexpr int kNcclIterations = 20;
constexpr uint64_t kTcpBytes = uint64_t{4} << 20;
constexpr int kTcpIterations = 5;
// How much longer than the test's timeout another node may take to kill its workers and report.
constexpr absl::Duration kReportMargin = absl::Seconds(30);

JoinOptions RollCall(const Options& options) {
  const auto or_default = [](const auto& value) {
    return value ? absl::StrCat(*value) : "the default";
  };
  JoinOptions join;
  join.world_size = options.nodes;
  join.sized_in_nodes = true;
  join.world_size_source = "--nnodes";
  join.hosts = options.hosts;
  join.agree = {{"--size", or_default(options.bytes)},
                {"--iterations", or_default(options.iterations)},
                {"--test-timeout", DescribeDuration(options.test_timeout)},
                {"--backend", options.backend == Options::Backend::kTcp ? "tcp" : "auto or nccl"}};
  return join;
}

template <typename Message>
absl::StatusOr<std::vector<Message>> Share(Client& client, std::string_view name,
                                           const Message& mine, absl::Duration timeout) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> values,
                          client.AllGather(name, mine.SerializeAsString(), {timeout}));
  std::vector<Message> messages(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (!messages[i].ParseFromString(values[i])) {
      return Failure(absl::StrCat("node ", i, " sent something that this muster cannot read"))
          .Hint("run the same version of muster on every node");
    }
  }
  return messages;
}

EnvironmentChanges WorkerEnvironment(const Options& options, uint32_t rank) {
  // The first gives every communicator the same id; the second would make init block.
  EnvironmentChanges changes = {{"NCCL_COMM_ID", std::nullopt},
                                {"NCCL_COMM_BLOCKING", std::nullopt}};
  if (options.share_gpus) {
    changes.insert({{"NCCL_HOSTID", absl::StrCat("muster-rank-", rank)},
                    {"NCCL_NET", "Socket"},
                    {"NCCL_P2P_DISABLE", "1"},
                    {"NCCL_SHM_DISABLE", "1"}});
    if (options.nodes == 1) changes["NCCL_SOCKET_IFNAME"] = "lo";
  }
  return changes;
}

std::vector<Assignment> Assign(const Options& options, const Report& report, const Node& node,
                               const std::string& job) {
  const bool nccl = report.backend() == "nccl";
  std::vector<Assignment> assignments(node.workers());
  for (uint32_t local_rank = 0; auto& [task, environment] : assignments) {
    task.set_store(options.address);
    task.set_job(job);
    task.set_rank(node.first_rank() + local_rank);
    task.set_world_size(report.world_size());
    if (nccl) task.set_device(local_rank % static_cast<uint32_t>(node.gpus_size()));
    task.set_nccl_path(options.nccl_path);
    task.set_bytes(options.bytes.value_or(nccl ? kNcclBytes : kTcpBytes));
    task.set_iterations(static_cast<uint32_t>(
        options.iterations.value_or(nccl ? kNcclIterations : kTcpIterations)));
    task.set_timeout_seconds(absl::ToDoubleSeconds(options.test_timeout));
    environment = WorkerEnvironment(options, task.rank());
    ++local_rank;
  }
  return assignments;
}

void Announce(const Options& options, const Report& report) {
  const bool nccl = report.backend() == "nccl";
  for (const char* variable : {"NCCL_COMM_ID", "NCCL_COMM_BLOCKING"}) {
    if (nccl && Env(variable)) PrintInfo(absl::StrCat("ignoring ", variable, " for this check"));
  }
  PrintInfo(absl::StrCat("testing ", Count(report.world_size(), "rank"), " on ",
                         Count(static_cast<uint64_t>(options.nodes), "node"), " over ",
                         nccl ? "NCCL" : "TCP", ", for at most ",
                         DescribeDuration(options.test_timeout)));
}

// The workers' job has served its purpose, and would only clutter `muster status`.
void Discard(const Options& options, const std::string& job) {
  absl::StatusOr<Client> client = Client::Create({options.address, job, absl::Seconds(1)});
  if (client.ok()) client->Reset(/*force=*/true).IgnoreError();
}

}  // namespace

absl::StatusOr<Report> RunCheck(const Options& options) {
  MUSTER_ASSIGN_OR_RETURN(Client client, Client::Create({options.address, options.job + "/check",
                                                         options.roll_call_timeout}));
  // Nodes answer first and look at their GPUs afterwards, so that a stuck driver is not absence.
  MUSTER_ASSIGN_OR_RETURN(const Membership me, client.Join(RollCall(options)));
  const absl::Duration step_timeout = options.test_timeout + kReportMargin;
  MUSTER_ASSIGN_OR_RETURN(const Inventory inventory, TakeInventory(options));
  MUSTER_ASSIGN_OR_RETURN(const auto inventories,
                          Share(client, "inventory", inventory, step_timeout));
  Report report = JudgeInventories(inventories);
  if (!report.findings().empty()) return report;

  Announce(options, report);
  const std::string workers_job = absl::StrCat(client.job(), "/", me.run_id);
  gpu::Vigil vigil(client, step_timeout);
  MUSTER_ASSIGN_OR_RETURN(
      const NodeResult result,
      RunCrew(Assign(options, report, report.nodes(me.node_rank), workers_job),
              options.test_timeout, [&vigil] { return vigil.Check("the check"); }));
  MUSTER_ASSIGN_OR_RETURN(const auto results, Share(client, "results", result, step_timeout));
  JudgeResults(results, report);
  if (options.share_gpus && report.backend() == "nccl") {
    report.add_warnings(
        "with --share-gpus all traffic goes through sockets, so the bandwidths mean nothing");
  }
  if (me.node_rank == 0) Discard(options, workers_job);
  return report;
}

}  // namespace muster::check
