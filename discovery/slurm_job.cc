#include "discovery/slurm_job.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/message_text.h"

namespace muster::discovery {
namespace {

constexpr std::array<absl::string_view, 8> kShells = {"bash", "sh",  "dash", "zsh",
                                                      "fish", "ksh", "csh",  "tcsh"};

// Returns whether `process` is a shell at which a person types commands.
bool IsInteractiveShell(const Ancestor& process) {
  const std::vector<std::string>& words = process.arguments;
  if (!process.reads_terminal || words.empty()) return false;
  // A login shell's name starts with a dash.
  const std::string name = words[0].substr(words[0].rfind('/') + 1);
  if (std::ranges::count(kShells, absl::StripPrefix(name, "-")) == 0) return false;
  for (size_t i = 1; i < words.size(); ++i) {
    // Any other word that is not a flag is a script, or the command after -c.
    const bool is_value = words[i - 1] == "--rcfile" || words[i - 1] == "--init-file";
    if (!is_value && !words[i].starts_with('-')) return false;
  }
  return true;
}

std::vector<std::string> HostsInVariable(const Variables& variables, const std::string& name) {
  return ExpandHosts(variables.Get(name).value_or("")).value_or(std::vector<std::string>());
}

// Returns the nodes of a heterogeneous job, component by component.
std::vector<std::string> HostsOfComponents(const Variables& variables) {
  std::vector<std::string> hosts;
  for (int i = 0;; ++i) {
    // Slurm 22.05 sets only the older of these names for an `srun` that makes its own allocation.
    auto more = HostsInVariable(variables, absl::StrCat("SLURM_JOB_NODELIST_HET_GROUP_", i));
    if (more.empty())
      more = HostsInVariable(variables, absl::StrCat("SLURM_JOB_NODELIST_PACK_GROUP_", i));
    if (more.empty()) return hosts;
    hosts.insert(hosts.end(), more.begin(), more.end());
  }
}

bool ContainsAll(const std::vector<std::string>& all, const std::vector<std::string>& some) {
  const std::set<std::string> known(all.begin(), all.end());
  return std::ranges::all_of(some, [&known](const auto& host) { return known.contains(host); });
}

// Returns each node's NodeAddr by its NodeName, from scontrol's line for each.
std::map<std::string, std::string> ParseNodeAddresses(const std::string& text) {
  std::map<std::string, std::string> addresses;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    absl::string_view name;
    for (absl::string_view word : absl::StrSplit(line, ' ')) {
      if (name.empty() && absl::ConsumePrefix(&word, "NodeName=")) name = word;
      if (absl::ConsumePrefix(&word, "NodeAddr=")) addresses.emplace(name, word);
    }
  }
  return addresses;
}

// Does what it can where Slurm cannot be asked, as in a container that has no scontrol.
void DoWithoutAddresses(const NodeEnvironment& environment, const std::string& first_host,
                        bool head_is_unknown, const absl::Status& cause, RendezvousConfig& config,
                        std::vector<std::string>& warnings) {
  const Variables& variables = environment.variables;
  // If even this node's name does not resolve, the list would admit none of the job's nodes.
  const std::optional<std::string> own_name = variables.Get("SLURMD_NODENAME");
  if (own_name && !environment.all_resolve({*own_name})) config.scheduled_hosts.clear();
  if (!head_is_unknown) return;
  // A batch script, and so its srun, runs on the job's first node.
  const std::optional<std::string> srun_address = variables.Get("SLURM_LAUNCH_NODE_IPADDR");
  if (srun_address && variables.Get("ENVIRONMENT") == "BATCH" &&
      config.endpoint.host == first_host) {
    config.endpoint.host = *srun_address;
    return;
  }
  warnings.push_back(
      Failure(absl::StrCat("Slurm's name for the node that hosts the store, ",
                           Quoted(config.endpoint.host), ", does not resolve"))
          .Note("Slurm could not be asked for its address: " + Error(cause).headline())
          .Hint("put scontrol on PATH, or pass --addr file:///shared/path")
          .Text());
}

}  // namespace

bool IsSlurmTask(const NodeEnvironment& environment) {
  const Variables& variables = environment.variables;
  if (!variables.Get("SLURM_STEP_NODELIST") && !variables.Get("SLURM_STEP_NUM_NODES")) return false;
  for (const Ancestor& process : environment.ancestors) {
    if (IsInteractiveShell(process)) return false;
    // Slurm runs a copy of a batch script under this name.
    if (std::ranges::any_of(process.arguments,
                            [](const auto& word) { return word.ends_with("/slurm_script"); })) {
      return false;
    }
    // The parent of a step's tasks has a title such as "slurmstepd: [1234.0]".
    if (!process.arguments.empty() && process.arguments[0].starts_with("slurmstepd"))
      return !absl::StrContains(process.arguments[0], ".batch");
  }
  // A container hides those processes. A step that has nodes outside the job is another job's.
  const std::vector<std::string> job = SlurmJobHosts(variables);
  return job.empty() || ContainsAll(job, HostsInVariable(variables, "SLURM_STEP_NODELIST"));
}

absl::StatusOr<std::vector<std::string>> SlurmStepHosts(const Variables& variables) {
  const auto hosts = ExpandHosts(variables.Get("SLURM_STEP_NODELIST").value_or(""));
  if (!hosts.ok()) return Error(hosts.status()).During("SLURM_STEP_NODELIST");
  if (hosts->empty()) return UsageError("SLURM_STEP_NODELIST names no host");
  // The list of a heterogeneous step is sorted, but its nodes are numbered component by component.
  std::set<std::string> unplaced(hosts->begin(), hosts->end());
  std::vector<std::string> ordered;
  for (const std::string& host : HostsOfComponents(variables)) {
    if (unplaced.erase(host) > 0) ordered.push_back(host);
  }
  return unplaced.empty() ? ordered : *hosts;
}

std::vector<std::string> SlurmJobHosts(const Variables& variables) {
  const std::vector<std::string> hosts = HostsInVariable(variables, "SLURM_JOB_NODELIST");
  const std::vector<std::string> components = HostsOfComponents(variables);
  // Components that lack this job's nodes are those of the job that submitted it.
  return ContainsAll(components, hosts) ? components : hosts;
}

void UseSlurmAddresses(const NodeEnvironment& environment, RendezvousConfig& config,
                       std::vector<std::string>& warnings) {
  using Hosting = RendezvousConfig::Hosting;
  const std::vector<std::string> job = SlurmJobHosts(environment.variables);
  if (job.empty() || config.hosting == Hosting::kAlone) return;
  const bool head_is_unknown = std::ranges::count(job, config.endpoint.host) > 0 &&
                               !environment.all_resolve({config.endpoint.host});
  // Only the store's host needs the addresses of all. Where any node might be that host, each tries
  // two names, so that the name server's load stays linear in the nodes.
  const bool may_host = config.hosted_by_node() && config.hosting != Hosting::kOther;
  std::vector<std::string> tried = may_host ? config.scheduled_hosts : std::vector<std::string>();
  if (config.hosting != Hosting::kThis && !tried.empty()) tried = {tried.front(), tried.back()};
  if (!head_is_unknown && environment.all_resolve(tried)) return;

  const absl::StatusOr<std::string> shown =
      environment.show_slurm_nodes(may_host ? job : std::vector{config.endpoint.host});
  if (!shown.ok()) {
    DoWithoutAddresses(environment, job.front(), head_is_unknown, shown.status(), config, warnings);
    return;
  }
  const std::map<std::string, std::string> addresses = ParseNodeAddresses(*shown);
  if (const auto head = addresses.find(config.endpoint.host);
      head_is_unknown && head != addresses.end()) {
    config.endpoint.host = head->second;
  }
  // The names stay too, since one that does resolve may lead to another of its node's networks.
  std::vector<std::string> admitted;
  for (const std::string& name : config.scheduled_hosts) {
    const auto found = addresses.find(name);
    if (found != addresses.end() && found->second != name) admitted.push_back(found->second);
  }
  config.scheduled_hosts.insert(config.scheduled_hosts.begin(), admitted.begin(), admitted.end());
}

}  // namespace muster::discovery
