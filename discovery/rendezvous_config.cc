#include "discovery/rendezvous_config.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/scheduler_job.h"
#include "base/stable_hash.h"
#include "base/tls.h"
#include "discovery/scheduler_allocation.h"
#include "discovery/size_warnings.h"
#include "discovery/slurm_job.h"

namespace muster::discovery {
namespace {

using Hosting = RendezvousConfig::Hosting;
using Source = Allocation::Source;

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

std::string LaunchId(const NodeEnvironment& environment) {
  const Variables& variables = environment.variables;
  if (const auto given = VariableUnlessWorker(variables, "MUSTER_LAUNCH_ID")) return *given;
  const auto step = VariableUnlessWorker(variables, "SLURM_STEP_ID");
  // A shell's step is the same for every command that is typed at it.
  if (!step || !variables.Get("SLURM_JOB_ID") || !IsSlurmTask(environment)) return "";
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
  MUSTER_ASSIGN_OR_RETURN(config.stores, Endpoint::ParseList(address));
  config.endpoint = config.stores.front();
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
  // Each Job of a JobSet has a pod 0, so the address must decide which of them is meant.
  const bool names_pod_of_set = allocation && allocation->may_be_in_job_set && !flags.node_rank &&
                                absl::EndsWith(ShortHostName(config.endpoint.host), "-0");
  if (flags.is_static && config.node_rank && !names_pod_of_set) {
    config.hosting = *config.node_rank == 0 ? Hosting::kThis : Hosting::kOther;
  }
  if (flags.is_host) config.hosting = *flags.is_host ? Hosting::kThis : Hosting::kOther;
  return absl::OkStatus();
}

void UseScheduler(const RendezvousFlags& flags, const Allocation& allocation,
                  RendezvousConfig& config) {
  config.hosting = Hosting::kIfLocal;
  if (allocation.is_head) config.hosting = *allocation.is_head ? Hosting::kThis : Hosting::kOther;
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
absl::Status SizeFromScheduler(const RendezvousFlags& flags, const Variables& variables,
                               const Allocation& allocation, bool scheduler_nodes_only,
                               RendezvousConfig& config) {
  if (flags.nodes_max == 0 || scheduler_nodes_only) MUSTER_RETURN_IF_ERROR(allocation.nodes_error);
  if (flags.nodes_max == 0 && allocation.nodes > 0) {
    config.nodes_min = config.nodes_max = allocation.nodes;
    config.nodes_source = allocation.nodes_source;
  }
  // With one `srun -N1` for each node, each would otherwise make a world of the minimum size.
  const bool is_one_of_steps = allocation.source == Source::kSlurmStep && allocation.nodes == 1 &&
                               SlurmJobHosts(variables).size() > 1;
  const int needed = is_one_of_steps ? config.nodes_max : config.nodes_min;
  if (scheduler_nodes_only && allocation.nodes > 0 && needed > allocation.nodes) {
    return UsageError("the scheduler started fewer nodes than the job needs")
        .Note(absl::StrCat(needed, " (from ", config.nodes_source, "), but only ", allocation.nodes,
                           " (from ", allocation.nodes_source, ")"))
        .Hint(is_one_of_steps
                  ? absl::StrCat("start all the nodes with one `srun --nodes ", needed,
                                 " --ntasks-per-node 1`; or, to join several steps into one job, "
                                 "give each the same --master-addr")
                  : "lower that number, or ask the scheduler for more nodes");
  }
  const bool exact = config.nodes_min == config.nodes_max && allocation.nodes_error.ok() &&
                     (allocation.nodes == 0 || allocation.nodes == config.nodes_max);
  if (exact && !config.node_rank &&
      allocation.node_rank.value_or(config.nodes_max) < config.nodes_max) {
    config.node_rank = allocation.node_rank;
    if (allocation.may_be_in_job_set && config.job != allocation.job)
      config.node_rank_may_repeat = true;
  }
  // Where nodes may come from other steps or Jobs, the scheduler's list is not all that are
  // expected.
  const bool lists_all =
      scheduler_nodes_only ||
      (std::ssize(allocation.hosts) >= config.nodes_max && !allocation.may_be_in_job_set);
  if (config.hosts.empty() && lists_all) config.hosts = allocation.hosts;
  config.probable_hosts = allocation.probable_hosts;
  config.stays_if_left_out = allocation.source == Source::kSlurmStep && allocation.nodes > 1;
  return absl::OkStatus();
}

// Returns all the hosts on which the job can run, or none if the scheduler does not name them all.
// `by_flags` says that torchrun's flags gave the store's address.
std::vector<std::string> ScheduledHosts(const Variables& variables,
                                        const std::optional<Allocation>& allocation, bool by_flags,
                                        int nodes_max) {
  std::vector<std::string> hosts = allocation ? allocation->hosts : std::vector<std::string>();
  // With torchrun's flags, the nodes may be in several Jobs of a JobSet, or in several steps of one
  // Slurm job.
  if (by_flags && allocation && allocation->may_be_in_job_set) return {};
  if (by_flags && variables.Get("SLURM_JOB_NODELIST")) hosts = SlurmJobHosts(variables);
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

// In `srun muster run --node-rank $SLURM_NODEID`, the batch script's shell puts in 0 for every
// node. Node 0 may also be meant to be another than Slurm's, so the free rank is taken, and not
// Slurm's.
void DropExpandedNodeRank(const RendezvousFlags& flags, const Allocation& allocation,
                          RendezvousConfig& config, std::vector<std::string>& warnings) {
  if (!flags.is_static || flags.node_rank != 0 || allocation.source != Source::kSlurmStep ||
      allocation.nodes != config.nodes_max || allocation.node_rank.value_or(0) == 0) {
    return;
  }
  config.node_rank.reset();
  warnings.push_back(
      Failure(absl::StrCat("--node-rank is 0, but SLURM_NODEID is ", *allocation.node_rank,
                           ", so this node takes a rank that is free"))
          .Hint(
              "leave --node-rank out; a batch script expands $SLURM_NODEID to 0 before srun starts")
          .Text());
}

// Returns the part of the config that the flags alone decide.
RendezvousConfig CopyFlags(const RendezvousFlags& flags) {
  RendezvousConfig config;
  config.credentials = flags.credentials;
  config.silence_limit = flags.silence_limit;
  config.job_bytes = flags.job_bytes;
  config.allow = flags.allow;
  config.bind = flags.bind;
  config.hosts = flags.hosts;
  config.hosts_from_user = !flags.hosts.empty();
  config.node_rank = flags.node_rank;
  config.node_rank_may_repeat = !flags.is_static;
  if (flags.nodes_max > 0) {
    config.nodes_min = flags.nodes_min;
    config.nodes_max = flags.nodes_max;
    config.nodes_source = flags.nodes_source;
  }
  if (const auto master = flags.endpoint ? flags.endpoint : flags.master_address;
      master && flags.is_static && !flags.standalone) {
    if (const auto parsed = Endpoint::Parse(*master, kTorchrunPort); parsed.ok())
      config.master_address = parsed->host;
  }
  return config;
}

// Returns the name of a job that the user has not named, and whose store torchrun's flags do not
// give. `has_address` says that the store may be shared.
std::string ChooseJobName(const NodeEnvironment& environment,
                          const std::optional<Allocation>& allocation, bool has_address) {
  if (allocation && (allocation->job != kDefaultJob || !has_address)) return allocation->job;
  // A launcher inside a worker has a token for that worker's job alone.
  if (const auto outer = environment.variables.Get("MUSTER_JOB")) return *outer;
  return SchedulersJobName(environment.variables, environment.pod).value_or(kDefaultJob);
}

Error NoPlaceToMeet(const Variables& variables, const std::optional<Allocation>& allocation,
                    const RendezvousConfig& config) {
  Error error = UsageError("several nodes need a place to meet");
  if (config.nodes_source != "--nnodes")
    error.Note(absl::StrCat("the job has ", config.nodes_max, " (from ", config.nodes_source, ")"));
  if (allocation) {
    return error.Note("mpirun does not say where its other processes are")
        .Hint(
            "pass --master-addr with the name of one of the nodes; for separate jobs, give each "
            "--standalone");
  }
  if (std::ssize(SlurmJobHosts(variables)) >= config.nodes_min && variables.Get("SLURM_JOB_ID"))
    return error.Hint(kSrunHint);
  return error.Hint(
      "run `muster serve` on one host and set the MUSTER_ADDR that it prints, or pass "
      "--addr file:///shared/path");
}

absl::StatusOr<RendezvousConfig> ChooseStoreAndJob(const RendezvousFlags& flags,
                                                   const NodeEnvironment& environment,
                                                   std::vector<std::string>& warnings) {
  const Variables& variables = environment.variables;
  RendezvousConfig config = CopyFlags(flags);
  const std::optional<std::string> named =
      flags.job ? flags.job : VariableUnlessWorker(variables, "MUSTER_JOB");
  config.job = named.value_or(kDefaultJob);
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
  // scheduler, and its nodes may come from several Slurm steps. Under mpirun, those flags are how
  // the nodes find each other.
  if (by_flags && flags.nodes_max == 0 &&
      !(allocation && allocation->source == Source::kMpirun && allocation->nodes > 1)) {
    WarnOfUnusedNodes(flags, environment, allocation, config, warnings);
    return config;
  }
  if (!named) {
    config.job = by_flags ? SlurmJobName(variables).value_or(kDefaultJob)
                          : ChooseJobName(environment, allocation, address.has_value());
  }
  if (allocation) {
    // A job that is named after a step or a Job has no other nodes.
    const bool has_own_name = !named && allocation->source != Source::kMpirun;
    MUSTER_RETURN_IF_ERROR(SizeFromScheduler(flags, variables, *allocation,
                                             !by_flags && (!address || has_own_name), config));
    DropExpandedNodeRank(flags, *allocation, config, warnings);
  }
  config.scheduled_hosts = ScheduledHosts(variables, allocation, by_flags, config.nodes_max);

  if (address) {
    const absl::Status used = UseAddress(*address, config);
    if (!used.ok()) return Error(used).During(flags.address ? "--addr" : "MUSTER_ADDR");
  } else if (by_flags) {
    MUSTER_RETURN_IF_ERROR(UseTorchrunFlags(flags, allocation, config));
  } else if (config.nodes_max > 1 && allocation && !allocation->head.empty()) {
    UseScheduler(flags, *allocation, config);
  } else if (config.nodes_max > 1) {
    return NoPlaceToMeet(variables, allocation, config);
  }
  WarnOfUnusedNodes(flags, environment, allocation, config, warnings);
  if (!named && config.job == kDefaultJob && config.hosting == Hosting::kNever &&
      config.nodes_max > 1 && variables.Get("JOB_COMPLETION_INDEX")) {
    warnings.push_back(
        Failure("this pod does not show its Job's name, as on the host's network, so it could pair "
                "with pods of another Job that run the same command")
            .Hint("set MUSTER_JOB from the field metadata.labels['job-name']")
            .Text());
  }
  return config;
}

// Returns `flags` with the number of nodes that --hosts implies, if --nnodes gives none.
RendezvousFlags SizeFromHosts(RendezvousFlags flags, const NodeEnvironment& environment) {
  if (flags.nodes_max != 0 || flags.hosts.empty() || flags.standalone) return flags;
  flags.nodes_min = flags.nodes_max = static_cast<int>(flags.hosts.size());
  flags.nodes_source = "--hosts";
  // The nodes that a scheduler has started must not split into several jobs for a list that is
  // short.
  if (const auto allocation = ReadAllocation(environment, 0).value_or(std::nullopt);
      allocation && allocation->nodes_error.ok() && allocation->nodes > flags.nodes_max) {
    flags.nodes_min = flags.nodes_max = allocation->nodes;
    flags.nodes_source = allocation->nodes_source;
  }
  return flags;
}

}  // namespace

absl::StatusOr<RendezvousConfig> ResolveRendezvousConfig(const RendezvousFlags& flags,
                                                         const NodeEnvironment& environment,
                                                         std::vector<std::string>& warnings) {
  const Variables& variables = environment.variables;
  MUSTER_ASSIGN_OR_RETURN(
      RendezvousConfig config,
      ChooseStoreAndJob(SizeFromHosts(flags, environment), environment, warnings));
  if (config.job != kDefaultJob) config.given_name = config.job;
  config.launch_id = Printable(LaunchId(environment));
  UseSlurmAddresses(environment, config, warnings);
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
