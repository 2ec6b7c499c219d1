#include "launcher/setup.h"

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
#include "base/error.h"
#include "base/fd.h"
#include "base/host_list.h"
#include "base/identify.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kMasterDialTimeout = absl::Seconds(5);
constexpr absl::Duration kNameTimeout = absl::Seconds(1);

// Every node's `mine`, by node rank. It must not be empty.
absl::StatusOr<std::vector<std::string>> GatherByNode(Client& client, const Options& options,
                                                      std::string_view name, std::string mine) {
  std::vector<std::string> values(static_cast<size_t>(options.workers));
  values[0] = std::move(mine);
  MUSTER_ASSIGN_OR_RETURN(values, client.MultiAllGather(name, values, {options.timeout}));
  std::erase(values, "");
  return values;
}

absl::StatusOr<Card> MakeCard(const Client& client, const Options& options,
                              const discovery::StoreLocator& locator, uint16_t peer_port) {
  Card card;
  card.set_host(HostName());
  card.set_network(NetworkIdentity());
  card.set_peer_port(peer_port);
  card.set_peer_secret(options.peer_secret);
  card.set_uid(geteuid());
  card.set_workers(static_cast<uint32_t>(options.workers));
  card.set_role(Printable(options.role));
  if (locator.config().nodes_max == 1) return card;

  std::vector<std::string> addresses;
  const std::vector<std::string> own = client.addresses();
  if (options.local_address) {
    const auto ips = Resolve(*options.local_address, {Now() + kMasterDialTimeout});
    if (!ips.ok())
      return UsageError(absl::StrCat("--local-addr does not resolve: ", ips.status().message()));
    addresses.push_back(ips->front().ToString());
  }
  // A node that hosts the store reaches it on loopback, so its peers' route is the better guide.
  const std::string& endpoint = locator.config().endpoint.host;
  if (std::find(own.begin(), own.end(), endpoint) != own.end()) addresses.push_back(endpoint);
  addresses.insert(addresses.end(), own.begin(), own.end());
  for (const std::string& address : addresses) {
    if (std::count(card.addresses().begin(), card.addresses().end(), address) == 0)
      card.add_addresses(address);
  }
  MUSTER_ASSIGN_OR_RETURN(*card.mutable_arguments(), DigestOfArguments(options.program));
  if (options.program.kind == Program::Kind::kScript) {
    MUSTER_ASSIGN_OR_RETURN(*card.mutable_digest(),
                            ShortDigest(ReadFile(options.program.name).value_or("")));
  }
  return card;
}

// Warns if nodes differ in a trait.
void CompareNodes(const std::vector<Card>& cards, const std::string& headline,
                  const std::function<std::string(const Card&)>& trait) {
  constexpr size_t kShownMax = 4;
  std::map<std::string, std::vector<std::string>> hosts;
  for (const Card& card : cards) hosts[trait(card)].push_back(card.host());
  if (hosts.size() < 2) return;
  Error warning = Failure(headline);
  for (const auto& [value, names] : hosts) {
    if (warning.notes().size() < kShownMax)
      warning.Note(absl::StrCat(FoldHosts(names), ": ", value));
  }
  PrintWarning(warning.Text());
}

absl::Status OpenWorkerStore(const Options& options, discovery::StoreLocator& locator,
                             bool all_local, std::function<void(const v1::Problem&)> on_finding,
                             Setup& setup) {
  const discovery::RendezvousConfig& config = locator.config();
  // A worker that starts a container often runs as root there.
  WorkerStoreOptions workers = {
      .job = config.job, .on_finding = std::move(on_finding), .users = {0}};
  for (const Card& card : setup.cards) {
    if (card.network() == setup.cards.front().network()) workers.users.push_back(card.uid());
    for (const std::string& address : card.addresses()) {
      if (const std::optional<Ip> ip = Ip::Parse(address)) workers.hosts.push_back(*ip);
    }
  }
  if (locator.server() != nullptr && locator.server()->port() == options.master_port) {
    setup.worker_store = locator.server();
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
    MUSTER_ASSIGN_OR_RETURN(setup.own_store, Server::Start(server));
    setup.worker_store = setup.own_store.get();
  }
  setup.worker_store->RenewWorkers(std::move(workers));
  return absl::OkStatus();
}

// The likeliest of node 0's addresses at which its store answers.
absl::StatusOr<std::string> DialLeader(const Card& leader, const WorkerStore& store) {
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

// gloo offers its peers whatever the host's name resolves to.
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

absl::Status ChooseMasterAddress(Client& client, const Options& options, const WorkerStore& store,
                                 Setup& setup) {
  const Card& leader = setup.cards.front();
  const bool beside_leader = leader.network() == NetworkIdentity();
  std::string mine = "-";
  if (!beside_leader) {
    MUSTER_ASSIGN_OR_RETURN(mine, DialLeader(leader, store));
  }
  MUSTER_ASSIGN_OR_RETURN(auto choices, GatherByNode(client, options, "muster/master", mine));
  std::erase(choices, "-");
  setup.master_address = beside_leader ? choices.at(0) : mine;
  setup.gloo_interface = ChooseGlooInterface(setup.master_address);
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

absl::StatusOr<Setup> SetUp(Client& client, const Options& options,
                            discovery::StoreLocator& locator, uint16_t peer_port,
                            std::function<void(const v1::Problem&)> on_finding) {
  const Membership me = client.membership().value_or(Membership());
  const absl::Status garbled = Failure("another node sent something that this muster cannot read")
                                   .Hint("run the same version of `muster run` on every node");
  Setup setup;
  MUSTER_ASSIGN_OR_RETURN(const Card mine, MakeCard(client, options, locator, peer_port));
  MUSTER_ASSIGN_OR_RETURN(const auto cards,
                          GatherByNode(client, options, "muster/cards", mine.SerializeAsString()));
  for (const std::string& card : cards) {
    if (!setup.cards.emplace_back().ParseFromString(card)) return garbled;
  }
  if (cards.size() != static_cast<size_t>(me.node_count)) return garbled;
  CompareNodes(setup.cards, "nodes have different numbers of workers; has a GPU dropped out?",
               [](const Card& card) { return Count(card.workers(), "worker"); });
  CompareNodes(setup.cards, "nodes pass the script different arguments",
               [](const Card& card) { return card.arguments(); });
  CompareNodes(setup.cards, "nodes have different contents in " + Quoted(options.program.name),
               [](const Card& card) { return card.digest(); });

  const bool all_local =
      std::all_of(setup.cards.begin(), setup.cards.end(),
                  [&mine](const Card& card) { return card.network() == mine.network(); });
  WorkerStore store;
  if (me.node_rank == 0) {
    MUSTER_RETURN_IF_ERROR(
        OpenWorkerStore(options, locator, all_local, std::move(on_finding), setup));
    store.set_port(setup.worker_store->port());
    store.set_identity(setup.worker_store->identity());
  }
  MUSTER_ASSIGN_OR_RETURN(
      const std::string announced,
      client.Broadcast("muster/store", store.SerializeAsString(), {options.timeout}));
  if (!store.ParseFromString(announced)) return garbled;
  setup.master_port = static_cast<uint16_t>(store.port());
  setup.master_address = Ip::Loopback().ToString();
  if (!all_local) MUSTER_RETURN_IF_ERROR(ChooseMasterAddress(client, options, store, setup));
  return setup;
}

}  // namespace muster::launcher
