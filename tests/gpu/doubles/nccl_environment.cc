#include "tests/gpu/doubles/nccl_environment.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <sstream>

#include "tests/gpu/doubles/simulated_machine.h"

namespace doubles {
namespace {

namespace fs = std::filesystem;

std::array<char, 1024> last_warning;

void Write(const std::string& before, const std::string& text) {
  std::array<char, 64> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string path = EnvString("NCCL_DEBUG_FILE", "");
  static FILE* const file = path.empty() ? stdout : std::fopen(path.c_str(), "w");
  std::fprintf(file, "%s%s:%d:%d [%d] %s\n", before.c_str(), host.data(), getpid(), gettid(),
               std::max(CurrentCard(), 0), text.c_str());
}

std::string FirstWord(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

bool MatchesList(std::string list, const std::string& name) {
  const bool negated = list.starts_with('^');
  list.erase(0, negated ? 1 : 0);
  const bool exact = list.starts_with('=');
  std::istringstream entries(list.substr(exact ? 1 : 0));
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (exact ? name == entry : name.starts_with(entry)) return !negated;
  }
  return negated;
}

// Returns the interfaces that match `list`. One with only a link-local address counts, and one
// without a carrier does not.
std::vector<SocketInterface> InterfacesMatching(const std::string& list) {
  const std::string family = EnvString("NCCL_SOCKET_FAMILY", "");
  std::vector<SocketInterface> found;
  ifaddrs* all = nullptr;
  getifaddrs(&all);
  for (const ifaddrs* entry = all; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
    const bool v4 = entry->ifa_addr->sa_family == AF_INET;
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr);
    if (!v4 && (v6->sin6_family != AF_INET6 || IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr))) continue;
    if (family == (v4 ? "AF_INET6" : "AF_INET") || !MatchesList(list, entry->ifa_name)) continue;
    if (std::any_of(found.begin(), found.end(),
                    [&](const auto& i) { return i.name == entry->ifa_name; }))
      continue;
    found.push_back({entry->ifa_name, {}});
    std::memcpy(&found.back().address, entry->ifa_addr,
                v4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  }
  freeifaddrs(all);
  return found;
}

// Returns the RDMA adapters whose port is active: Amazon's EFA adapters if `efa`, and otherwise all
// the others (transport/net_ib.cc).
std::vector<Network::Adapter> FindRdmaAdapters(bool efa) {
  std::error_code ignored;
  const fs::directory_iterator entries("/sys/class/infiniband", ignored);
  std::vector<Network::Adapter> adapters;
  for (const fs::path& device : std::set<fs::path>(begin(entries), end(entries))) {
    const std::string name = device.filename();
    if ((FirstWord(device / "device/vendor") == "0x1d0f") != efa ||
        FirstWord(device / "ports/1/state") != "4:" ||
        !MatchesList(EnvString("NCCL_IB_HCA", "^"), name)) {
      continue;
    }
    adapters.push_back({name, std::stod(FirstWord(device / "ports/1/rate")) / 8});
  }
  return adapters;
}

// An interface that states no speed counts as 10 Gb/s (transport/net_socket.cc).
std::vector<Network::Adapter> FindSocketAdapters() {
  std::vector<Network::Adapter> adapters;
  for (const SocketInterface& interface : FindInterfaces()) {
    const int megabits =
        std::atoi(FirstWord("/sys/class/net/" + interface.name + "/speed").c_str());
    adapters.push_back({interface.name, (megabits > 0 ? megabits : 10'000) / 8000.0});
  }
  return adapters;
}

Network TryPlugin() {
  if (EnvString("DOUBLE_PLUGIN", "") != "ofi" || EnvString("NCCL_NET_PLUGIN", "") == "none") {
    Info("INIT", "NET/Plugin: Could not find: libnccl-net.so");
    return {};
  }
  const bool efa = !IsFaultListed("no-efa@*");
  Info("INIT", std::string("NET/OFI Selected provider is ") + (efa ? "efa" : "tcp") +
                   ", fabric is " + (efa ? "efa" : "10.7.0.0/24") + " (found 1 nics)");
  return {"Libfabric", efa ? FindRdmaAdapters(true) : FindSocketAdapters(), efa};
}

Network TryInfiniBand() {
  if (EnvInt("NCCL_IB_DISABLE", 0) != 0) return {};
  if (IsFaultListed("no-verbs@*")) {
    Info("INIT", "Failed to open libibverbs.so[.1]");
    return {};
  }
  Network network = {"IB", FindRdmaAdapters(false), true};
  if (network.adapters.empty()) Info("INIT", "NET/IB : No device found.");
  return network;
}

Network TrySockets() { return {"Socket", FindSocketAdapters()}; }

}  // namespace

void LoadNcclFiles() {
  static std::once_flag once;
  std::call_once(once, [] {
    const std::string home = getpwuid(getuid())->pw_dir;
    for (const std::string& path : {EnvString("NCCL_CONF_FILE", (home + "/.nccl.conf").c_str()),
                                    std::string("/etc/nccl.conf")}) {
      std::ifstream file(path);
      for (std::string line; std::getline(file, line);) {
        const size_t equals = line.find('=');
        if (line.starts_with('#') || equals == std::string::npos) continue;
        setenv(line.substr(0, equals).c_str(), line.substr(equals + 1).c_str(), /*overwrite=*/0);
      }
    }
  });
}

void Info(const std::string& subsystem, const std::string& text) {
  if (EnvString("NCCL_DEBUG", "") == "INFO" &&
      MatchesList(EnvString("NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP,ENV"), subsystem)) {
    Write("", "NCCL INFO " + text);
  }
}

void Warn(const std::string& text) {
  std::snprintf(last_warning.data(), last_warning.size(), "%s", text.c_str());
  const std::string level = EnvString("NCCL_DEBUG", "");
  if (level == "INFO" || level == "WARN") Write("\n", "double.cc:1 NCCL WARN " + text);
}

const char* LastWarning() { return last_warning.data(); }

std::vector<SocketInterface> FindInterfaces() {
  const std::string requested = EnvString("NCCL_SOCKET_IFNAME", "");
  if (requested.size() > 1) return InterfacesMatching(requested);
  for (const char* list : {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"}) {
    if (auto found = InterfacesMatching(list); !found.empty()) return found;
  }
  return {};
}

double Network::PlannedSpeed(int gpus) const {
  double sum = 0;
  for (size_t i = 0; i < adapters.size() && i < static_cast<size_t>(gpus); ++i)
    sum += adapters[i].rate;
  // Without GPUDirect RDMA, everything shares the CPUs' PCIe links.
  return gpudirect ? sum : std::min(sum, 48.0);
}

std::optional<Network> ChooseNetwork() {
  const std::string requested = EnvString("NCCL_NET", "");
  for (const auto attempt : {TryPlugin, TryInfiniBand, TrySockets}) {
    Network network = attempt();
    if (network.adapters.empty() ||
        (!requested.empty() && strcasecmp(requested.c_str(), network.name.c_str()) != 0))
      continue;
    network.gpudirect = network.gpudirect && !IsFaultListed("no-gpudirect@*");
    Info("INIT", "Using network " + network.name);
    return network;
  }
  Warn("Failed to initialize any NET plugin");
  return std::nullopt;
}

}  // namespace doubles
