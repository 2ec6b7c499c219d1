#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "check/probes.h"

namespace muster::check {
namespace {

constexpr uint64_t kSharedMemoryWanted = uint64_t{1} << 30;
constexpr rlim_t kOpenFilesWanted = 4096;
constexpr size_t kTraitBytesMax = 200;

Probe::Result WarnIf(bool condition) { return condition ? Probe::WARNING : Probe::PASSED; }

std::set<std::filesystem::path> EntriesOf(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> entries;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error))
    entries.insert(entry);
  return entries;
}

std::string ReadWord(const std::filesystem::path& path) {
  return Printable(absl::StripAsciiWhitespace(ReadFile(path).value_or("unknown")));
}

// Returns whether there are any.
bool ProbeInfiniBand(Node& node) {
  std::vector<std::string> down;
  std::map<std::string, int> active_by_rate;
  for (const auto& device : EntriesOf("/sys/class/infiniband")) {
    for (const auto& port : EntriesOf(device / "ports")) {
      if (const std::string state = ReadWord(port / "state"); absl::EndsWith(state, "ACTIVE")) {
        ++active_by_rate[ReadWord(port / "rate")];
      } else {
        down.push_back(absl::StrCat(Printable(device.filename().string()), " port ",
                                    port.filename().string(), " is ",
                                    state.substr(state.rfind(' ') + 1)));
      }
    }
  }
  if (down.empty() && active_by_rate.empty()) {
    AddProbe(node, "InfiniBand", Probe::SKIPPED, "this host has no such device");
    return false;
  }
  const std::string active =
      absl::StrJoin(active_by_rate, ", ", [](std::string* out, const auto& entry) {
        absl::StrAppend(out, entry.second, " at ", entry.first);
      });
  (*node.mutable_traits())["active InfiniBand ports"] = active.empty() ? "none" : active;
  // Many hosts have ports that were never cabled.
  AddProbe(node, "InfiniBand", WarnIf(!down.empty()),
           down.empty() ? active : absl::StrJoin(down, ", "),
           "if it is meant to be in use, check its cable and the subnet manager");
  return true;
}

void ProbeLimits(bool has_rdma, Node& node) {
  if (struct statvfs shm{}; statvfs("/dev/shm", &shm) != 0) {
    AddProbe(node, "/dev/shm", Probe::SKIPPED, ErrnoText(errno));
  } else {
    const uint64_t free = uint64_t{shm.f_bavail} * shm.f_frsize;
    AddProbe(node, "/dev/shm", WarnIf(free < kSharedMemoryWanted), FormatBytes(free) + " free",
             "NCCL and data loaders need more; give a container `--shm-size=1g` or `--ipc=host`");
  }
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const bool limited = limit.rlim_cur != RLIM_INFINITY;
  AddProbe(node, "locked memory", has_rdma ? WarnIf(limited) : Probe::SKIPPED,
           !has_rdma ? "only RDMA needs it"
           : limited ? "limited to " + FormatBytes(limit.rlim_cur)
                     : "unlimited",
           "RDMA needs `ulimit -l unlimited`");
  // NCCL raises the soft limit by itself.
  getrlimit(RLIMIT_NOFILE, &limit);
  AddProbe(node, "open files", WarnIf(limit.rlim_max < kOpenFilesWanted),
           absl::StrCat("limited to ", limit.rlim_max), "raise `ulimit -Hn`");
}

}  // namespace

void ProbeHost(Node& node) {
  ProbeLimits(ProbeInfiniBand(node), node);
  // These are meant to differ, or do no harm if they do.
  const std::set<std::string> own = {"NCCL_SOCKET_IFNAME", "NCCL_HOSTID", "NCCL_DEBUG_FILE"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const absl::string_view variable = *entry;
    const std::string name = Printable(variable.substr(0, variable.find('=')));
    if (!absl::StartsWith(name, "NCCL_") || own.contains(name)) continue;
    (*node.mutable_traits())[name] =
        Quoted(variable.substr(variable.find('=') + 1, kTraitBytesMax));
  }
}

}  // namespace muster::check
