#include "check/probes/host_resources.h"

#include <sys/resource.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/file_io.h"
#include "check/common/network_predicates.h"
#include "check/common/probe_results.h"
#include "check/probes/rdma_ports.h"

namespace muster::check {
namespace {

constexpr uint64_t kSharedMemoryWanted = uint64_t{1} << 30;
constexpr rlim_t kOpenFilesWanted = 4096;

Probe::Result WarnIf(bool condition) { return condition ? Probe::WARNING : Probe::PASSED; }

// Records the RDMA ports, and returns whether any is active. A port that is down may never have
// been cabled, so only a comparison with other nodes can show that it is faulty.
bool ProbeRdmaPorts(Node& node) {
  std::map<double, int> active_by_rate;
  std::vector<std::string> details;
  bool unmanaged = false;
  for (const auto& [port, folder] : ListRdmaPorts()) {
    *node.add_rdma_ports() = port;
    unmanaged = unmanaged || AwaitsSubnetManager(port);
    if (IsActive(port)) {
      ++active_by_rate[port.rate()];
    } else {
      details.push_back(absl::StrCat(port.name(), " is ", port.state()));
    }
  }
  if (node.rdma_ports().empty()) {
    AddProbe(node, "RDMA ports", Probe::SKIPPED, "this host has no such device");
    return false;
  }
  const std::string active =
      absl::StrJoin(active_by_rate, ", ", [](std::string* out, const auto& entry) {
        absl::StrAppend(out, entry.second, " at ", entry.first, " Gb/s");
      });
  if (!active.empty()) {
    (*node.mutable_traits())[kRdmaPortsTrait] = active;
    details.insert(details.begin(), active);
  }
  AddProbe(node, "RDMA ports", WarnIf(unmanaged), absl::StrJoin(details, ", "),
           "a port whose link is up becomes ACTIVE once the subnet manager has found it");
  return !active.empty();
}

// Returns the lowest memory limit of this process's control group and its ancestors.
uint64_t ControlGroupMemoryLimit() {
  uint64_t lowest = UINT64_MAX;
  const std::string groups = ReadFile("/proc/self/cgroup").value_or("");
  for (const absl::string_view line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
    const char* file = fields[1].empty() ? "/memory.max" : "/memory.limit_in_bytes";
    for (std::filesystem::path group = fields[2];; group = group.parent_path()) {
      const std::string path = absl::StrCat("/sys/fs/cgroup/", fields[1], group.string(), file);
      if (uint64_t limit = 0; absl::SimpleAtoi(ReadFile(path).value_or(""), &limit))
        lowest = std::min(lowest, limit);
      if (!group.has_relative_path()) break;
    }
  }
  return lowest;
}

void ProbeHostMemory(uint64_t needed, Node& node) {
  const std::string facts = ReadFile("/proc/meminfo").value_or("");
  const size_t line = facts.find("MemAvailable:");
  if (line == std::string::npos) {
    AddProbe(node, "host memory", Probe::SKIPPED, "/proc/meminfo does not tell");
    return;
  }
  const uint64_t free = std::strtoull(&facts[facts.find(':', line) + 1], nullptr, 10) * 1024;
  const uint64_t limit = ControlGroupMemoryLimit();
  AddProbe(node, "host memory", std::min(free, limit) < needed ? Probe::FAILED : Probe::PASSED,
           absl::StrCat(limit < free ? "the control group allows " + FormatBytes(limit)
                                     : FormatBytes(free) + " free",
                        ", and the test needs ", FormatBytes(needed)),
           "choose a smaller --size, or give the job more memory")
      .set_software(true);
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
  // Only the hard limit matters, since NCCL raises the soft limit by itself.
  getrlimit(RLIMIT_NOFILE, &limit);
  AddProbe(node, "open files", WarnIf(limit.rlim_max < kOpenFilesWanted),
           absl::StrCat("limited to ", limit.rlim_max), "raise `ulimit -Hn`");
}

}  // namespace

void ProbeHost(uint64_t bytes_needed, Node& node) {
  ProbeLimits(ProbeRdmaPorts(node), node);
  ProbeHostMemory(bytes_needed, node);
}

}  // namespace muster::check
