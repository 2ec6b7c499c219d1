#include "launcher/make_agent_config.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/console.h"
#include "base/crypto.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/host_identity.h"
#include "base/host_ranges.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "base/time.h"
#include "client/build_requests.h"
#include "proto/command.h"
#include "proto/validate.h"

namespace muster::launcher {
namespace {

using Hosting = discovery::RendezvousConfig::Hosting;

constexpr absl::Duration kLocalAddressTimeout = absl::Seconds(5);

// Returns the start of the SHA-256 of `text`, in the form "digest 3f9c01ab".
absl::StatusOr<std::string> ShortDigest(const std::string& text) {
  constexpr size_t kDigits = 8;
  MUSTER_ASSIGN_OR_RETURN(const std::string digest, Sha256({text}));
  return "digest " + absl::BytesToHexString(digest).substr(0, kDigits);
}

absl::StatusOr<NodeInfo> DescribeThisNode(const Options& options,
                                          const discovery::RendezvousConfig& config) {
  NodeInfo node;
  node.set_host(HostName());
  node.set_network(NetworkIdentity());
  node.set_uid(geteuid());
  node.set_workers(static_cast<uint32_t>(options.workers));
  node.set_role(Quoted(options.role));
  // Nodes compare a digest of the arguments, since the arguments themselves may hold secrets.
  MUSTER_ASSIGN_OR_RETURN(
      *node.mutable_arguments_digest(),
      ShortDigest(absl::StrJoin(options.program.arguments, absl::string_view("\0", 1))));
  if (config.nodes_max == 1) return node;

  if (!config.bind.is_wildcard()) node.set_bound_address(config.bind.ToString());
  if (options.local_address) {
    const auto ips = Resolve(*options.local_address, {Now() + kLocalAddressTimeout});
    if (!ips.ok())
      return UsageError(absl::StrCat("--local-addr does not resolve: ", ips.status().message()));
    node.add_addresses(ips->front().ToString());
    node.set_has_chosen_address(true);
    if (!IsOwnAddress(ips->front())) node.set_outer_address(node.addresses(0));
  }
  // A node that hosts the store reaches it on loopback, which does not show which of its addresses
  // works. The address at which the other nodes reach that store does, so it goes before the rest.
  for (const Interface& interface : Interfaces()) {
    const std::string address = interface.ip.ToString();
    if (address == config.endpoint.host &&
        std::count(node.addresses().begin(), node.addresses().end(), address) == 0) {
      node.add_addresses(address);
    }
  }
  if (options.program.kind == Program::Kind::kScript) {
    MUSTER_ASSIGN_OR_RETURN(*node.mutable_script_digest(),
                            ShortDigest(ReadFile(options.program.name).value_or("")));
  }
  return node;
}

// Returns the MASTER_ADDR of a job of one node, or the empty string for loopback. Other jobs may be
// meant to call the workers' store there, as torchft's replica groups do.
std::string ChooseMasterAddress(const discovery::RendezvousConfig& config) {
  const std::string given = config.master_address.value_or("");
  if (given.empty() || NamesAgree(given, "localhost")) return "";
  if (const std::optional<Ip> ip = Ip::Parse(given); ip && (ip->is_loopback() || ip->is_wildcard()))
    return "";
  const NameLeads leads = WhereNameLeads(given, {Now() + kLocalAddressTimeout});
  if (leads != NameLeads::kHere && leads != NameLeads::kToLoopback) {
    PrintWarning(absl::StrCat(
        Quoted(given),
        leads == NameLeads::kNowhere ? " does not resolve" : " is not an address of this host",
        ", so the workers of this job of one node get MASTER_ADDR=127.0.0.1"));
    return "";
  }
  if (config.allow.empty()) {
    PrintInfo(absl::StrCat("the workers' store at ", given,
                           " admits only this host; if other jobs must reach it, as under torchft, "
                           "give their network with --allow"));
  }
  return given;
}

std::string DescribeWatchFlags(const WatchOptions& watch) {
  if (!watch.enabled) return "--no-watch";
  const std::string warning = "--stall-warning " + absl::FormatDuration(watch.stall_warning);
  if (watch.hang_timeout == absl::InfiniteDuration()) return warning;
  return absl::StrCat(warning, " --hang-timeout ", absl::FormatDuration(watch.hang_timeout));
}

std::string DescribeRestartFlags(const RestartOptions& restarts) {
  std::string text = "--restart-delay-cap " + absl::FormatDuration(restarts.delay_cap);
  if (restarts.refill_after != absl::InfiniteDuration())
    absl::StrAppend(&text, " --refill-restarts-after ",
                    absl::FormatDuration(restarts.refill_after));
  if (!restarts.fatal_exit_codes.empty())
    absl::StrAppend(&text, " --fatal-exit-codes ", absl::StrJoin(restarts.fatal_exit_codes, ","));
  return text;
}

absl::StatusOr<v1::JoinRequest> MakeJoin(const Options& options,
                                         const discovery::RendezvousConfig& config,
                                         const NodeInfo& node) {
  JoinOptions join;
  join.sized_in_nodes = true;
  join.world_size = config.nodes_max;
  join.world_size_min = config.nodes_min;
  join.world_size_source = config.nodes_source;
  join.last_call = options.last_call;
  join.rank = config.node_rank;
  join.rank_count = options.workers;
  join.hosts = FoldHostsInOrder(config.hosts);
  join.listed_as = FindOwnEntries(config.hosts);
  join.supervises = true;
  join.hold_place = std::min(options.grace + kStopMargin, kTimeoutMax);
  // Only the program's file name must agree, since its folder may differ from node to node. Nodes
  // of different roles may run different programs.
  const std::string role = " of role " + Quoted(options.role);
  join.agree["the program" + role] =
      Printable(std::filesystem::path(options.program.name).filename().string());
  join.agree["--max-restarts"] = absl::StrCat(options.max_restarts);
  join.agree["the flags for restarts"] = DescribeRestartFlags(options.restarts);
  // Node 0 watches the whole job, so it must not overrule another node's flags in silence.
  join.agree["the flags --stall-warning, --hang-timeout and --no-watch"] =
      DescribeWatchFlags(options.watch);
  std::map<std::string, std::string> work;
  std::map<std::string, std::string> stated;
  work["the script's arguments" + role] = node.arguments_digest();
  if (config.given_name.empty()) {
    work["the user" + role] = Printable(UserName(geteuid()));
    work["the program's path" + role] = Printable(FullPathIfFile(options.program.name));
    // The working folder matters because modules, and the files that arguments name, are looked up
    // there.
    std::error_code deleted;
    work["the working folder" + role] = Printable(std::filesystem::current_path(deleted).string());
    // At `muster serve`, a node with no job name and no node rank could belong to any job, so these
    // values must agree too. Nodes with node ranks may differ from each other, but not from those.
    if (!config.hosted_by_node())
      (config.node_rank ? stated : join.agree).insert(work.begin(), work.end());
  }
  // The store tells a launcher that the job has succeeded only if some node ran the same work.
  work.insert(join.agree.begin(), join.agree.end());
  MUSTER_ASSIGN_OR_RETURN(join.work,
                          ShortDigest(absl::StrJoin(work, "\n", absl::PairFormatter("="))));
  MUSTER_ASSIGN_OR_RETURN(v1::Request request, MakeJoinRequest(join, config.job, {}));
  MUSTER_RETURN_IF_ERROR(Validate(request));
  request.mutable_join()->mutable_launcher()->mutable_stated()->insert(stated.begin(),
                                                                       stated.end());
  request.mutable_join()->mutable_launcher()->set_hosts_from_user(config.hosts_from_user);
  return request.join();
}

}  // namespace

absl::StatusOr<AgentConfig> MakeAgentConfig(const Options& options,
                                            const discovery::RendezvousConfig& config) {
  AgentConfig agent;
  agent.job = config.job;
  // A job of one node has no other node to find, so it loses nothing by running under another name.
  if (config.nodes_max == 1 && config.given_name.empty() && !config.hosted_by_node())
    agent.fallback_job = absl::StrCat(config.job, "/", RandomHex(8));
  if (config.hosted_by_node())
    agent.store_kind =
        config.hosting == Hosting::kByFile ? StoreKind::kMovable : StoreKind::kHosted;
  MUSTER_ASSIGN_OR_RETURN(agent.node, DescribeThisNode(options, config));
  MUSTER_ASSIGN_OR_RETURN(agent.join, MakeJoin(options, config, agent.node));
  if (config.nodes_max == 1) agent.master_address = ChooseMasterAddress(config);
  agent.secret = RandomHex(32);
  MUSTER_RETURN_IF_ERROR(ValidateName("value of MUSTER_LAUNCH_ID", config.launch_id));
  // The processes of one launch may each be meant to run a job of one node.
  if (config.nodes_max > 1) agent.launch_id = config.launch_id;
  agent.program = options.program.name;
  agent.max_restarts = static_cast<uint32_t>(options.max_restarts);
  agent.restarts = options.restarts;
  agent.announces_store = config.nodes_max > 1 || config.is_open_to_user;
  agent.timeout = std::min(options.timeout, kTimeoutMax);
  agent.grace = options.grace;
  agent.signal_skew = options.signal_skew;
  agent.watch = options.watch;
  agent.is_first_process = getpid() == 1;
  return agent;
}

}  // namespace muster::launcher
