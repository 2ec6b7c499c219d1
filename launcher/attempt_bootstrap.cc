#include "launcher/attempt_bootstrap.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/console.h"
#include "base/crypto.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/host_list.h"
#include "base/identify_listener.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kMasterDialTimeout = absl::Seconds(5);
constexpr absl::Duration kNameTimeout = absl::Seconds(1);

// Sends `value` to every node, and returns all nodes' values in node-rank order. `value` must not
// be empty, since empty values pad the node's other ranks and are dropped.
absl::StatusOr<std::vector<std::string>> GatherByNode(Client& client, const Options& options,
                                                      std::string_view name, std::string value) {
  std::vector<std::string> values(static_cast<size_t>(options.workers));
  values[0] = std::move(value);
  MUSTER_ASSIGN_OR_RETURN(values, client.MultiAllGather(name, values, {options.timeout}));
  std::erase(values, "");
  return values;
}

absl::StatusOr<NodeInfo> MakeNodeInfo(const Client& client, const Options& options,
                                      const discovery::StoreLocator& locator, uint16_t peer_port) {
  NodeInfo info;
  info.set_host(HostName());
  info.set_network(NetworkIdentity());
  info.set_peer_port(peer_port);
  info.set_peer_secret(options.peer_secret);
  info.set_uid(geteuid());
  info.set_workers(static_cast<uint32_t>(options.workers));
  info.set_role(Printable(options.role));
  if (locator.config().nodes_max == 1) return info;

  std::vector<std::string> addresses;
  const std::vector<std::string> own = client.addresses();
  if (options.local_address) {
    const auto ips = Resolve(*options.local_address, {Now() + kMasterDialTimeout});
    if (!ips.ok())
      return UsageError(absl::StrCat("--local-addr does not resolve: ", ips.status().message()));
    addresses.push_back(ips->front().ToString());
  }
  // A node that hosts the store reaches it on loopback, which does not show which of its addresses
  // works. The address at which the other nodes reach that store does, so it goes before the rest.
  const std::string& endpoint = locator.config().endpoint.host;
  if (std::find(own.begin(), own.end(), endpoint) != own.end()) addresses.push_back(endpoint);
  addresses.insert(addresses.end(), own.begin(), own.end());
  for (const std::string& address : addresses) {
    if (std::count(info.addresses().begin(), info.addresses().end(), address) == 0)
      info.add_addresses(address);
  }
  MUSTER_ASSIGN_OR_RETURN(*info.mutable_arguments_digest(), DigestOfArguments(options.program));
  if (options.program.kind == Program::Kind::kScript) {
    MUSTER_ASSIGN_OR_RETURN(*info.mutable_script_digest(),
                            ShortDigest(ReadFile(options.program.name).value_or("")));
  }
  return info;
}

// Prints a warning if `property` differs between nodes, and lists which hosts have which value.
void CompareNodes(const std::vector<NodeInfo>& node_infos, const std::string& headline,
                  const std::function<std::string(const NodeInfo&)>& property) {
  constexpr size_t kShownMax = 4;
  std::map<std::string, std::vector<std::string>> hosts;
  for (const NodeInfo& info : node_infos) hosts[property(info)].push_back(info.host());
  if (hosts.size() < 2) return;
  Error warning = Failure(headline);
  for (const auto& [value, names] : hosts) {
    if (warning.notes().size() < kShownMax)
      warning.Note(absl::StrCat(FoldHosts(names), ": ", value));
  }
  PrintWarning(warning.Text());
}

// Starts the workers' store on node 0, or reuses the hosted store, and admits the attempt's hosts
// and users to it. `all_local` says that all the nodes share a loopback interface.
absl::Status OpenWorkerStore(const Options& options, discovery::StoreLocator& locator,
                             bool all_local, std::function<void(const v1::Problem&)> on_finding,
                             Bootstrap& bootstrap) {
  const discovery::RendezvousConfig& config = locator.config();
  // Root is admitted too, since a worker that starts a container often runs as root there.
  WorkerStoreOptions workers = {
      .job = config.job, .on_finding = std::move(on_finding), .users = {0}};
  for (const NodeInfo& info : bootstrap.node_infos) {
    if (info.network() == bootstrap.node_infos.front().network())
      workers.users.push_back(info.uid());
    for (const std::string& address : info.addresses()) {
      if (const std::optional<Ip> ip = Ip::Parse(address)) workers.hosts.push_back(*ip);
    }
  }
  if (locator.server() != nullptr && locator.server()->port() == options.master_port) {
    bootstrap.worker_store = locator.server();
    workers.job += "/workers";
  } else {
    ServerOptions server;
    server.bind = all_local ? Ip::Loopback() : config.bind;
    server.port = static_cast<uint16_t>(options.master_port.value_or(0));
    server.port_flag = "--master-port";
    server.allow = config.allow;
    server.torch_only = true;
    server.log = [](const core::Event& event) {
      if (event.type == core::Event::Type::kCallerProblem) PrintWarning(event.text);
    };
    MUSTER_ASSIGN_OR_RETURN(bootstrap.own_store, Server::Start(server));
    bootstrap.worker_store = bootstrap.own_store.get();
  }
  bootstrap.worker_store->RenewWorkers(std::move(workers));
  return absl::OkStatus();
}

// Tries all of node 0's addresses at once, and returns the first in its list at which the workers'
// store answers.
absl::StatusOr<std::string> FindLeaderAddress(const NodeInfo& leader,
                                              const WorkerStoreInfo& store) {
  const auto port = static_cast<uint16_t>(store.port());
  std::atomic<bool> found = false;
  const Deadline deadline = {Now() + kMasterDialTimeout, [&found] { return found.load(); }};
  std::vector<std::future<Identity>> tries;
  for (const std::string& address : leader.addresses()) {
    tries.push_back(std::async(std::launch::async, Identify,
                               Ip::Parse(address).value_or(Ip::Loopback()), port,
                               std::cref(deadline)));
  }
  Error error = Failure(absl::StrCat(HostName(), " cannot reach rank 0's host, ", leader.host()));
  for (int i = 0; i < leader.addresses_size(); ++i) {
    const Identity identity = tries[static_cast<size_t>(i)].get();
    found = identity.IsStore(store.identity());
    if (found) return leader.addresses(i);
    const bool connected = identity.kind != Identity::Kind::kGone;
    error.Note(absl::StrCat(Endpoint{leader.addresses(i), port}.ToString(), ": ",
                            connected ? "something else answers: " : "", identity.description));
  }
  if (leader.addresses().empty()) error.Note("it has no address but loopback");
  return error.Hint("allow all TCP between the nodes, or give that node a --local-addr");
}

// gloo advertises whatever the host's name resolves to. If that is not the address of a real
// interface, this returns the interface that leads to `master_address`. Returns nullopt if gloo's
// choice is good or the user has made one.
std::optional<std::string> ChooseGlooInterface(const std::string& master_address) {
  if (Env("GLOO_SOCKET_IFNAME")) return std::nullopt;
  const std::optional<Ip> source = SourceFor(Ip::Parse(master_address).value_or(Ip::Loopback()));
  const auto named = Resolve(HostName(), {Now() + kNameTimeout});
  std::optional<std::string> choice;
  for (const Interface& interface : Interfaces()) {
    if (named.ok() && interface.ip == named->front() && !IsContainerBridge(interface.name)) {
      return std::nullopt;
    }
    if (interface.ip == source) choice = interface.name;
  }
  if (choice) {
    PrintInfo(absl::StrCat(
        "setting GLOO_SOCKET_IFNAME=", Printable(*choice), ", since the name ", Quoted(HostName()),
        named.ok() ? " resolves to " + named->front().ToString() : " does not resolve"));
  }
  return choice;
}

// Sets MASTER_ADDR for a job on several hosts. Each remote node uses the address at which it
// reached node 0. Nodes on node 0's own host use the address that the first remote node found.
absl::Status ChooseMasterAddress(Client& client, const Options& options,
                                 const WorkerStoreInfo& store, Bootstrap& bootstrap) {
  const NodeInfo& leader = bootstrap.node_infos.front();
  const bool on_leader_host = leader.network() == NetworkIdentity();
  std::string own_choice = "-";
  if (!on_leader_host) {
    MUSTER_ASSIGN_OR_RETURN(own_choice, FindLeaderAddress(leader, store));
  }
  MUSTER_ASSIGN_OR_RETURN(auto choices, GatherByNode(client, options, "muster/master", own_choice));
  std::erase(choices, "-");
  bootstrap.master_address = on_leader_host ? choices.at(0) : own_choice;
  bootstrap.gloo_interface = ChooseGlooInterface(bootstrap.master_address);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ShortDigest(const std::string& text) {
  constexpr size_t kDigits = 8;
  MUSTER_ASSIGN_OR_RETURN(const std::string digest, Sha256({text}));
  return "digest " + absl::BytesToHexString(digest).substr(0, kDigits);
}

absl::StatusOr<std::string> DigestOfArguments(const Program& program) {
  return ShortDigest(absl::StrJoin(program.arguments, absl::string_view("\0", 1)));
}

absl::StatusOr<Bootstrap> BootstrapAttempt(Client& client, const Options& options,
                                           discovery::StoreLocator& locator, uint16_t peer_port,
                                           std::function<void(const v1::Problem&)> on_finding) {
  const Membership membership = client.membership().value_or(Membership());
  const absl::Status unreadable =
      Failure("another node sent something that this muster cannot read")
          .Hint("run the same version of `muster run` on every node");
  Bootstrap bootstrap;
  MUSTER_ASSIGN_OR_RETURN(const NodeInfo own_info,
                          MakeNodeInfo(client, options, locator, peer_port));
  MUSTER_ASSIGN_OR_RETURN(const auto node_infos, GatherByNode(client, options, "muster/cards",
                                                              own_info.SerializeAsString()));
  for (const std::string& info : node_infos) {
    if (!bootstrap.node_infos.emplace_back().ParseFromString(info)) return unreadable;
  }
  if (node_infos.size() != static_cast<size_t>(membership.node_count)) return unreadable;
  CompareNodes(bootstrap.node_infos,
               "nodes have different numbers of workers; has a GPU dropped out?",
               [](const NodeInfo& info) { return Count(info.workers(), "worker"); });
  CompareNodes(bootstrap.node_infos, "nodes pass the script different arguments",
               [](const NodeInfo& info) { return info.arguments_digest(); });
  CompareNodes(bootstrap.node_infos,
               "nodes have different contents in " + Quoted(options.program.name),
               [](const NodeInfo& info) { return info.script_digest(); });

  const bool all_local = std::all_of(
      bootstrap.node_infos.begin(), bootstrap.node_infos.end(),
      [&own_info](const NodeInfo& info) { return info.network() == own_info.network(); });
  WorkerStoreInfo store;
  if (membership.node_rank == 0) {
    MUSTER_RETURN_IF_ERROR(
        OpenWorkerStore(options, locator, all_local, std::move(on_finding), bootstrap));
    store.set_port(bootstrap.worker_store->port());
    store.set_identity(bootstrap.worker_store->identity());
  }
  MUSTER_ASSIGN_OR_RETURN(
      const std::string announced,
      client.Broadcast("muster/store", store.SerializeAsString(), {options.timeout}));
  if (!store.ParseFromString(announced)) return unreadable;
  bootstrap.master_port = static_cast<uint16_t>(store.port());
  bootstrap.master_address = Ip::Loopback().ToString();
  if (!all_local) MUSTER_RETURN_IF_ERROR(ChooseMasterAddress(client, options, store, bootstrap));
  return bootstrap;
}

}  // namespace muster::launcher
