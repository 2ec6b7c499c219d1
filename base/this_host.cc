#include "base/this_host.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <pwd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/variables.h"

namespace muster {
namespace {

std::string DefaultRouteInterface() {
  const std::string table = ReadFile("/proc/net/route").value_or("");
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, '\t');
    if (fields.size() > 1 && fields[1] == "00000000") return std::string(fields[0]);
  }
  return "";
}

// One text field of the user's entry in the password database.
std::optional<std::string> FieldOfUser(uid_t uid, char* passwd::*field) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? std::optional<std::string>(found->*field) : std::nullopt;
}

}  // namespace

std::string UserName(uid_t uid) {
  return FieldOfUser(uid, &passwd::pw_name).value_or(absl::StrCat(uid));
}

std::string HomeFolder() {
  if (std::optional<std::string> home = Env("HOME")) return *home;
  return FieldOfUser(geteuid(), &passwd::pw_dir).value_or("/");
}

std::optional<std::string> Env(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::string> JobFromEnvironment() {
  return JobFromVariables(Variables::OfThisProcess());
}

std::string HostName() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? Printable(name.data()) : "unknown";
}

std::string NetworkIdentity() {
  const absl::StatusOr<std::string> boot = ReadFile("/proc/sys/kernel/random/boot_id");
  struct stat space {};
  stat("/proc/self/ns/net", &space);
  return absl::StrCat(absl::StripAsciiWhitespace(boot.value_or(HostName())), "/", space.st_ino);
}

bool IsContainerBridge(absl::string_view name) {
  constexpr std::array<absl::string_view, 7> kPrefixes = {"docker", "br-",    "virbr", "cni",
                                                          "lxc",    "podman", "kube-"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(),
                     [name](absl::string_view prefix) { return absl::StartsWith(name, prefix); });
}

std::vector<Interface> AllInterfaces() {
  std::vector<Interface> interfaces;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Ip> ip = Ip::FromSockaddr(entry->ifa_addr);
    if (!ip || (entry->ifa_flags & IFF_UP) == 0) continue;
    const std::optional<Ip> mask = Ip::FromSockaddr(entry->ifa_netmask);
    interfaces.push_back({entry->ifa_name, *ip, mask ? Subnet(*ip, *mask) : Subnet(*ip)});
  }
  freeifaddrs(list);
  return interfaces;
}

std::vector<Interface> Interfaces() {
  std::vector<Interface> interfaces = AllInterfaces();
  std::erase_if(interfaces, [](const Interface& interface) {
    return interface.ip.is_loopback() || interface.ip.is_link_local();
  });
  const auto doubt = [preferred = DefaultRouteInterface()](const Interface& interface) {
    return std::tuple(IsContainerBridge(interface.name), !interface.ip.is_v4(),
                      interface.name != preferred);
  };
  std::stable_sort(
      interfaces.begin(), interfaces.end(),
      [&doubt](const Interface& a, const Interface& b) { return doubt(a) < doubt(b); });
  return interfaces;
}

bool IsStopped(pid_t pid) {
  const std::string stat = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  const size_t name_end = stat.rfind(')');
  return name_end != std::string::npos && stat.compare(name_end, 3, ") T") == 0;
}

uint64_t RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised = {limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace muster
