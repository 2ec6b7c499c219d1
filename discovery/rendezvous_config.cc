#include "discovery/rendezvous_config.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/stable_hash.h"
#include "base/tls.h"
#include "discovery/scheduler_allocation.h"

namespace muster::discovery {
namespace {

using Hosting = RendezvousConfig::Hosting;

constexpr uint16_t kTorchrunPort = 29500;
// Where jobs may share a host, each uses a port in 20000-28999 that is derived from its name. If
// that is taken, the next seven are tried. The range is below the kernel's ephemeral ports.
constexpr uint32_t kJobPortFirst = 20000;
constexpr uint32_t kJobPortCount = 9000;
constexpr int kJobPortTries = 8;

uint16_t PortOfJob(const std::string& job) {
  return static_cast<uint16_t>(kJobPortFirst + HashOfName(job, kJobPortCount));
}

// Returns the variable, or nullopt inside a worker of `muster run`. There MUSTER_ADDR and
// MUSTER_JOB describe the outer launcher's job, which a nested one must not join.
std::optional<std::string> VariableUnlessWorker(const Variables& variables, const char* name) {
  return variables.Get("MUSTER_ATTEMPT") ? std::nullopt : variables.Get(name);
}

std::string LaunchId(const Variables& variables) {
  if (const auto given = VariableUnlessWorker(variables, "MUSTER_LAUNCH_ID")) return *given;
  const auto step = VariableUnlessWorker(variables, "SLURM_STEP_ID");
  if (!step || !variables.Get("SLURM_JOB_ID")) return "";
  return absl::StrCat("slurm ", *variables.Get("SLURM_JOB_ID"), ".", *step, " ",
                      variables.Get("SLURM_RESTART_COUNT").value_or("0"));
}

absl::Status UseAddress(const std::string& address, RendezvousConfig& config) {
  if (absl::string_view path = address; absl::ConsumePrefix(&path, "file://")) {
    if (path.empty()) return UsageError("`file://` needs a path, as in file:///shared/job.muster");
    config.hosting = Hosting::kByFile;
    config.file = std::string(path);
    return absl::OkStatus();
  }
  config.hosting = Hosting::kNever;
  MUSTER_ASSIGN_OR_RETURN(config.endpoint, Endpoint::Parse(address));
  return absl::OkStatus();
}

absl::Status UseTorchrunFlags(const RendezvousFlags& flags,
                              const std::optional<Allocation>& allocation,
                              RendezvousConfig& config) {
  const auto port = static_cast<uint16_t>(
      flags.is_static ? flags.master_port.value_or(kTorchrunPort) : kDefaultPort);
  const std::string address = flags.endpoint.value_or(flags.master_address.value_or("127.0.0.1"));
  config.port_flag = flags.endpoint ? "--rdzv-endpoint" : "--master-port";
  MUSTER_ASSIGN_OR_RETURN(config.endpoint, Endpoint::Parse(address, port));
  if (config.endpoint.port == 0) {
    return UsageError("several nodes cannot meet on port 0")
        .Hint("give " + config.port_flag + " a port");
  }
  const std::optional<Ip> ip = Ip::Parse(config.endpoint.host);
  if (allocation && allocation->hosts.size() > 1 && allocation->node_rank > 0 &&
      (config.endpoint.host == "localhost" || (ip && ip->is_loopback()))) {
    return UsageError(Quoted(config.endpoint.host) +
                      " cannot be the head of a job on several hosts")
        .Note(absl::StrCat("the scheduler gave ", FoldHosts(allocation->hosts),
                           ", and each would wait for itself"))
        .Hint("leave the address out, and muster takes it from the scheduler");
  }
  config.hosting = Hosting::kIfLocal;
  if (flags.is_static && config.node_rank) {
    config.hosting = *config.node_rank == 0 ? Hosting::kThis : Hosting::kOther;
  }
  if (flags.is_host) config.hosting = *flags.is_host ? Hosting::kThis : Hosting::kOther;
  return absl::OkStatus();
}

void UseScheduler(const RendezvousFlags& flags, const Allocation& allocation,
                  RendezvousConfig& config) {
  config.hosting = allocation.node_rank == 0 ? Hosting::kThis : Hosting::kOther;
  config.port_flag = "--master-port";
  config.endpoint = {allocation.head, allocation.port.value_or(PortOfJob(config.job))};
  if (flags.master_port) {
    config.endpoint.port = static_cast<uint16_t>(*flags.master_port);
  } else if (!allocation.port) {
    config.port_count = kJobPortTries;
  }
}

// Takes the number of nodes, the node rank and the hosts from the scheduler, where the flags give
// none. `scheduler_nodes_only` says that no node from outside the allocation can join the job.
absl::Status SizeFromScheduler(const RendezvousFlags& flags, const Allocation& allocation,
                               bool scheduler_nodes_only, RendezvousConfig& config) {
  if (flags.nodes_max == 0 || scheduler_nodes_only) MUSTER_RETURN_IF_ERROR(allocation.nodes_error);
  if (flags.nodes_max == 0 && allocation.nodes > 0) {
    config.nodes_min = config.nodes_max = allocation.nodes;
    config.nodes_source = allocation.nodes_source;
  }
  if (scheduler_nodes_only && allocation.nodes > 0 && config.nodes_min > allocation.nodes) {
    return UsageError("the scheduler started fewer nodes than the job needs")
        .Note(absl::StrCat(config.nodes_min, " (from ", config.nodes_source, "), but only ",
                           allocation.nodes, " (from ", allocation.nodes_source, ")"))
        .Hint("leave --nnodes out, or ask the scheduler for more");
  }
  const bool exact = config.nodes_min == config.nodes_max && allocation.nodes_error.ok() &&
                     (allocation.nodes == 0 || allocation.nodes == config.nodes_max);
  if (exact && !config.node_rank && allocation.node_rank < config.nodes_max) {
    config.node_rank = allocation.node_rank;
  }
  if (config.hosts.empty()) config.hosts = allocation.hosts;
  return absl::OkStatus();
}

// Returns all the hosts on which the job can run, or none if the scheduler does not name them all.
// `by_flags` says that torchrun's flags gave the store's address.
std::vector<std::string> ScheduledHosts(const Variables& variables,
                                        const std::optional<Allocation>& allocation, bool by_flags,
                                        int nodes_max) {
  std::vector<std::string> hosts = allocation ? allocation->hosts : std::vector<std::string>();
  // With torchrun's flags, the nodes may be in several steps of one Slurm job.
  if (const auto list = variables.Get("SLURM_JOB_NODELIST"); list && by_flags) {
    hosts = ExpandHosts(*list).value_or(hosts);
  }
  // They may also be in several Slurm jobs, and this node knows the hosts of only its own.
  if (by_flags && hosts.size() < static_cast<size_t>(nodes_max)) return {};
  return hosts;
}

// Sets the config's token. A token that opens only one job also decides the job's name: under a
// token for `team`, an unnamed job becomes `team`, and `slurm-7.3` becomes `team/slurm-7.3`.
absl::Status UseToken(const NodeEnvironment& environment, bool named_by_user,
                      RendezvousConfig& config) {
  absl::StatusOr<FoundToken> found = environment.token;
  const bool given = !config.credentials.token.empty() || environment.variables.Get(kTokenVariable);
  // A node that is alone needs no token file, so a faulty one does not stop it.
  const bool alone = config.hosting == Hosting::kAlone;
  if (!found.ok() && alone && !given) return absl::OkStatus();
  MUSTER_ASSIGN_OR_RETURN(config.token, std::move(found));
  const std::optional<Token> token = config.token.token;
  if (!token || token->job().empty()) return absl::OkStatus();
  // A one-job token in the user's token file was issued for some `muster serve`, so a store that a
  // node hosts does not use it.
  if (alone || (config.hosted_by_node() && !config.token.given)) {
    config.token = {};
    return absl::OkStatus();
  }
  if (!named_by_user && config.given_name.empty()) {
    config.job = token->job();
  } else if (!named_by_user || config.hosted_by_node()) {
    // At `muster serve`, a name that the user gave is left as it is, since others may look for the
    // job under that name.
    config.job = token->Qualify(config.job);
  }
  return token->ForJob(config.job).status();
}

absl::StatusOr<RendezvousConfig> ChooseStoreAndJob(const RendezvousFlags& flags,
                                                   const NodeEnvironment& environment,
                                                   std::vector<std::string>& warnings) {
  const Variables& variables = environment.variables;
  RendezvousConfig config;
  config.credentials = flags.credentials;
  config.silence_limit = flags.silence_limit;
  config.allow = flags.allow;
  config.bind = flags.bind;
  config.hosts = flags.hosts;
  config.hosts_from_user = !flags.hosts.empty();
  config.node_rank = flags.node_rank;
  if (flags.nodes_max > 0) {
    config.nodes_min = flags.nodes_min;
    config.nodes_max = flags.nodes_max;
    config.nodes_source = flags.nodes_source;
  }
  const std::optional<std::string> named =
      flags.job ? flags.job : VariableUnlessWorker(variables, "MUSTER_JOB");
  config.job = named.value_or("default");
  if (flags.standalone) return config;

  const std::optional<std::string> address =
      flags.address ? flags.address : VariableUnlessWorker(variables, "MUSTER_ADDR");
  if (!address && flags.nodes_max == 1) return config;
  MUSTER_ASSIGN_OR_RETURN(const auto allocation, ReadAllocation(environment, flags.nodes_max));
  if (allocation && !allocation->warning.empty()) warnings.push_back(allocation->warning);
  const bool by_flags =
      !address && (flags.endpoint || flags.master_address ||
                   (!allocation && (flags.master_port || flags.node_rank || !flags.is_static)));
  // With torchrun's flags and no --nnodes, the job has one node. torchrun takes no size from a
  // scheduler, and its nodes may come from several Slurm steps.
  if (by_flags && flags.nodes_max == 0) return config;
  if (!named && by_flags && variables.Get("SLURM_JOB_ID"))
    config.job = "slurm-" + *variables.Get("SLURM_JOB_ID");
  if (!named && !by_flags)
    config.job = allocation ? allocation->job : JobFromVariables(variables).value_or("default");
  if (allocation) {
    MUSTER_RETURN_IF_ERROR(
        SizeFromScheduler(flags, *allocation, !by_flags && (!address || !named), config));
  }

  config.scheduled_hosts = ScheduledHosts(variables, allocation, by_flags, config.nodes_max);

  if (address) {
    const absl::Status used = UseAddress(*address, config);
    if (!used.ok()) return Error(used).During(flags.address ? "--addr" : "MUSTER_ADDR");
  } else if (by_flags) {
    MUSTER_RETURN_IF_ERROR(UseTorchrunFlags(flags, allocation, config));
  } else if (config.nodes_max > 1 && allocation) {
    UseScheduler(flags, *allocation, config);
  } else if (config.nodes_max > 1) {
    return UsageError("several nodes need a place to meet")
        .Hint(
            "run `muster serve` on one host and set the MUSTER_ADDR that it prints, or pass "
            "--addr file:///shared/path");
  }
  return config;
}

}  // namespace

absl::StatusOr<RendezvousConfig> ResolveRendezvousConfig(const RendezvousFlags& flags,
                                                         const NodeEnvironment& environment,
                                                         std::vector<std::string>& warnings) {
  const Variables& variables = environment.variables;
  MUSTER_ASSIGN_OR_RETURN(RendezvousConfig config, ChooseStoreAndJob(flags, environment, warnings));
  if (config.job != kDefaultJob) config.given_name = config.job;
  config.launch_id = Printable(LaunchId(variables));
  MUSTER_RETURN_IF_ERROR(
      UseToken(environment, flags.job || VariableUnlessWorker(variables, "MUSTER_JOB"), config));
  if (config.hosting == Hosting::kAlone) {
    // A node that is alone talks only to its own store on loopback, which does not speak TLS.
    config.credentials.without_tls = true;
  } else if (config.hosted_by_node() &&
             (!flags.credentials.tls_ca.empty() || variables.Get(kTlsCaVariable))) {
    return UsageError("TLS was asked for, but a store that a node hosts does not speak it")
        .Hint("run `muster serve --tls-cert FILE --tls-key FILE`, and name it with --addr");
  }
  return config;
}

}  // namespace muster::discovery
