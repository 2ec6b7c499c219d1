#include "launcher/plan.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/tls.h"
#include "launcher/scheduler.h"

namespace muster::launcher {
namespace {

using Hosting = Plan::Hosting;

constexpr uint16_t kTorchrunPort = 29500;
// Jobs that may share a host start from a port of their name's, below those that the kernel picks.
constexpr uint32_t kJobPortFirst = 20000;
constexpr uint32_t kJobPortCount = 9000;
constexpr int kJobPortTries = 8;

uint16_t PortOfJob(const std::string& job) {
  return static_cast<uint16_t>(kJobPortFirst + HashOfName(job, kJobPortCount));
}

// In a worker, these are its launcher's.
std::optional<std::string> OwnVariable(const char* name) {
  return Env("MUSTER_ATTEMPT") ? std::nullopt : Env(name);
}

absl::Status UseAddress(const std::string& address, Plan& plan) {
  if (absl::string_view path = address; absl::ConsumePrefix(&path, "file://")) {
    if (path.empty()) return UsageError("`file://` needs a path, as in file:///shared/job.muster");
    plan.hosting = Hosting::kByFile;
    plan.file = std::string(path);
    return absl::OkStatus();
  }
  plan.hosting = Hosting::kNever;
  MUSTER_ASSIGN_OR_RETURN(plan.endpoint, Endpoint::Parse(address));
  return absl::OkStatus();
}

absl::Status UseTorchrunFlags(const Wishes& wishes, const std::optional<Allocation>& allocation,
                              Plan& plan) {
  const auto port = static_cast<uint16_t>(
      wishes.is_static ? wishes.master_port.value_or(kTorchrunPort) : kDefaultPort);
  const std::string address = wishes.endpoint.value_or(wishes.master_address.value_or("127.0.0.1"));
  plan.port_flag = wishes.endpoint ? "--rdzv-endpoint" : "--master-port";
  MUSTER_ASSIGN_OR_RETURN(plan.endpoint, Endpoint::Parse(address, port));
  if (plan.endpoint.port == 0) {
    return UsageError("several nodes cannot meet on port 0")
        .Hint("give " + plan.port_flag + " a port");
  }
  const std::optional<Ip> ip = Ip::Parse(plan.endpoint.host);
  if (allocation && allocation->hosts.size() > 1 && allocation->node_rank > 0 &&
      (plan.endpoint.host == "localhost" || (ip && ip->is_loopback()))) {
    return UsageError(Quoted(plan.endpoint.host) + " cannot be the head of a job on several hosts")
        .Note(absl::StrCat("the scheduler gave ", FoldHosts(allocation->hosts),
                           ", and each would wait for itself"))
        .Hint("leave the address out, and muster takes it from the scheduler");
  }
  plan.hosting = Hosting::kIfLocal;
  if (wishes.is_static && plan.node_rank) {
    plan.hosting = *plan.node_rank == 0 ? Hosting::kThis : Hosting::kOther;
  }
  if (wishes.is_host) plan.hosting = *wishes.is_host ? Hosting::kThis : Hosting::kOther;
  return absl::OkStatus();
}

void UseScheduler(const Wishes& wishes, const Allocation& allocation, Plan& plan) {
  plan.hosting = allocation.node_rank == 0 ? Hosting::kThis : Hosting::kOther;
  plan.port_flag = "--master-port";
  plan.endpoint = {allocation.head, allocation.port.value_or(PortOfJob(plan.job))};
  if (wishes.master_port) {
    plan.endpoint.port = static_cast<uint16_t>(*wishes.master_port);
  } else if (!allocation.port) {
    plan.ports = kJobPortTries;
  }
}

// `bound` says that only the scheduler's nodes can be in the job.
absl::Status SizeBy(const Wishes& wishes, const Allocation& allocation, bool bound, Plan& plan) {
  if (wishes.nodes_max == 0 || bound) MUSTER_RETURN_IF_ERROR(allocation.objection);
  if (wishes.nodes_max == 0 && allocation.nodes > 0) {
    plan.nodes_min = plan.nodes_max = allocation.nodes;
    plan.nodes_source = allocation.nodes_source;
  }
  if (bound && allocation.nodes > 0 && plan.nodes_min > allocation.nodes) {
    return UsageError("the scheduler started fewer nodes than the job needs")
        .Note(absl::StrCat(plan.nodes_min, " (from ", plan.nodes_source, "), but only ",
                           allocation.nodes, " (from ", allocation.nodes_source, ")"))
        .Hint("leave --nnodes out, or ask the scheduler for more");
  }
  const bool exact = plan.nodes_min == plan.nodes_max && allocation.objection.ok() &&
                     (allocation.nodes == 0 || allocation.nodes == plan.nodes_max);
  if (exact && !plan.node_rank && allocation.node_rank < plan.nodes_max) {
    plan.node_rank = allocation.node_rank;
  }
  if (plan.hosts.empty()) plan.hosts = allocation.hosts;
  return absl::OkStatus();
}

std::vector<std::string> ScheduledHosts(const std::optional<Allocation>& allocation, bool by_flags,
                                        int nodes_max) {
  std::vector<std::string> hosts = allocation ? allocation->hosts : std::vector<std::string>();
  // With torchrun's flags, the nodes may be in several steps of one Slurm job.
  if (const auto list = Env("SLURM_JOB_NODELIST"); list && by_flags) {
    hosts = ExpandHosts(*list).value_or(hosts);
  }
  // They may also be in several jobs, of which this node knows one.
  if (by_flags && hosts.size() < static_cast<size_t>(nodes_max)) return {};
  return hosts;
}

// Sets the plan's token. If that is a job's, it puts the plan's job under that one.
absl::Status UseToken(bool named_by_user, Plan& plan) {
  absl::StatusOr<FoundToken> found = FindToken();
  // A node that is alone needs no token file, so a faulty one does not stop it.
  const bool alone = plan.hosting == Hosting::kAlone;
  if (!found.ok() && alone && !Env(kTokenVariable)) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(plan.token, std::move(found));
  const std::optional<Token> token = plan.token.token;
  if (!token || token->job().empty()) return absl::OkStatus();
  // A job's token in the user's file is for someone's `muster serve`, and not for a hosted store.
  if (alone || (plan.embedded() && !plan.token.given)) {
    plan.token = {};
    return absl::OkStatus();
  }
  if (!named_by_user && plan.given_name.empty()) {
    plan.job = token->job();
  } else if (!named_by_user || plan.embedded()) {
    // At `muster serve` the user's name stands, since others may look for the job under it.
    plan.job = token->Qualify(plan.job);
  }
  return token->ForJob(plan.job).status();
}

absl::StatusOr<Plan> ChooseVenue(const Wishes& wishes) {
  Plan plan;
  plan.silence_limit = wishes.silence_limit;
  plan.allow = wishes.allow;
  plan.bind = wishes.bind;
  plan.hosts = wishes.hosts;
  plan.hosts_from_user = !wishes.hosts.empty();
  plan.node_rank = wishes.node_rank;
  if (wishes.nodes_max > 0) {
    plan.nodes_min = wishes.nodes_min;
    plan.nodes_max = wishes.nodes_max;
    plan.nodes_source = wishes.nodes_source;
  }
  const std::optional<std::string> named = wishes.job ? wishes.job : OwnVariable("MUSTER_JOB");
  plan.job = named.value_or("default");
  if (wishes.standalone) return plan;

  const std::optional<std::string> address =
      wishes.address ? wishes.address : OwnVariable("MUSTER_ADDR");
  if (!address && wishes.nodes_max == 1) return plan;
  MUSTER_ASSIGN_OR_RETURN(const auto allocation, ReadAllocation(wishes.nodes_max));
  const bool by_flags =
      !address && (wishes.endpoint || wishes.master_address ||
                   (!allocation && (wishes.master_port || wishes.node_rank || !wishes.is_static)));
  // torchrun takes no size from a scheduler, and its nodes may come from several of Slurm's steps.
  if (by_flags && wishes.nodes_max == 0) return plan;
  if (!named && by_flags && Env("SLURM_JOB_ID")) plan.job = "slurm-" + *Env("SLURM_JOB_ID");
  if (!named && !by_flags)
    plan.job = allocation ? allocation->job : JobFromEnvironment().value_or("default");
  if (allocation) {
    MUSTER_RETURN_IF_ERROR(SizeBy(wishes, *allocation, !by_flags && (!address || !named), plan));
  }

  plan.scheduled_hosts = ScheduledHosts(allocation, by_flags, plan.nodes_max);

  if (address) {
    const absl::Status used = UseAddress(*address, plan);
    if (!used.ok()) return Error(used).During(wishes.address ? "--addr" : "MUSTER_ADDR");
  } else if (by_flags) {
    MUSTER_RETURN_IF_ERROR(UseTorchrunFlags(wishes, allocation, plan));
  } else if (plan.nodes_max > 1 && allocation) {
    UseScheduler(wishes, *allocation, plan);
  } else if (plan.nodes_max > 1) {
    return UsageError("several nodes need a place to meet")
        .Hint(
            "run `muster serve` on one host and set the MUSTER_ADDR that it prints, or pass "
            "--addr file:///shared/path");
  }
  return plan;
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const Wishes& wishes) {
  MUSTER_ASSIGN_OR_RETURN(Plan plan, ChooseVenue(wishes));
  if (plan.job != kDefaultJob) plan.given_name = plan.job;
  MUSTER_RETURN_IF_ERROR(UseToken(wishes.job || OwnVariable("MUSTER_JOB"), plan));
  if (plan.hosting == Hosting::kAlone) {
    for (const char* name : {kTlsCaVariable, kTlsCertVariable, kTlsKeyVariable}) unsetenv(name);
  } else if (plan.embedded() && Env(kTlsCaVariable)) {
    return UsageError("TLS was asked for, but a store that a node hosts does not speak it")
        .Hint("run `muster serve --tls-cert FILE --tls-key FILE`, and name it with --addr");
  }
  return plan;
}

}  // namespace muster::launcher
