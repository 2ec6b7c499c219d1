#include "launcher/probes/effort_meter.h"

#include <unistd.h>

#include <cmath>
#include <ctime>
#include <map>
#include <sstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/file_io.h"
#include "base/time.h"
#include "launcher/probes/tcp_bytes.h"
#include "launcher/process/descendant_processes.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kReadingPause = absl::Milliseconds(750);
// Readings may use the CPU time that was allowed for this long and not used, so that the first
// readings of a stall come quickly on any host.
constexpr absl::Duration kAllowanceKept = absl::Minutes(2);
constexpr size_t kReadingsKept = 4;
// Where utime, stime, cutime and cstime are among StatFields().
constexpr size_t kFirstTimeField = 11;
constexpr size_t kTimeFields = 4;

// Returns the fields of /proc/PID/stat that follow the name, which may hold any character.
std::vector<std::string> StatFields(pid_t pid) {
  const std::string stat = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  return absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
}

absl::Duration ThreadCpuTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

int64_t IoBytes(const std::string& folder) {
  std::istringstream io(ReadFile(folder + "/io").value_or(""));
  std::string name;
  int64_t total = 0;
  for (int64_t bytes = 0; io >> name >> bytes;) {
    if (name == "rchar:" || name == "wchar:") total += bytes;
  }
  return total;
}

}  // namespace

ProcessTrees FindProcessTrees(const std::vector<int>& workers) {
  ProcessTrees trees;
  std::map<pid_t, size_t> owners;
  for (const pid_t worker : workers) {
    owners[worker] = trees.size();
    trees.push_back({worker});
  }
  for (const ProcessInfo& process : FindDescendants(getpid())) {
    const auto parent = owners.find(process.parent);
    if (parent != owners.end() && owners.emplace(process.pid, parent->second).second)
      trees[parent->second].push_back(process.pid);
  }
  return trees;
}

char ProcessState(pid_t pid) {
  const std::vector<std::string> fields = StatFields(pid);
  return fields.empty() || fields[0] == "X" ? 'Z' : fields[0][0];
}

void EffortMeter::AddUsage(pid_t pid, Usage& usage) {
  const std::vector<std::string> fields = StatFields(pid);
  for (size_t i = kFirstTimeField; i < std::min(fields.size(), kFirstTimeField + kTimeFields);
       ++i) {
    if (int64_t ticks = 0; absl::SimpleAtoi(fields[i], &ticks)) usage.cpu_ticks += ticks;
  }
  usage.io_bytes += IoBytes(absl::StrCat("/proc/", pid));
  usage.main_threads_io_bytes += IoBytes(absl::StrCat("/proc/", pid, "/task/", pid));
}

void EffortMeter::MaybeRead(const std::vector<int>& workers) {
  Reading reading = {Now(), {}};
  if (reading.time < next_reading_) return;
  const absl::Duration began = ThreadCpuTime();
  std::map<uint64_t, uint64_t> earlier = std::exchange(tcp_bytes_, ReadTcpBytes());
  for (const std::vector<pid_t>& tree : FindProcessTrees(workers)) {
    Usage usage;
    if (!readings_.empty())
      usage.tcp_bytes = readings_.back().workers[reading.workers.size()].tcp_bytes;
    for (const pid_t pid : tree) {
      AddUsage(pid, usage);
      for (const uint64_t inode : FindSockets(pid)) {
        // A socket that several processes share is counted once.
        if (const auto now = tcp_bytes_.find(inode); now != tcp_bytes_.end())
          usage.tcp_bytes +=
              static_cast<int64_t>(now->second - std::exchange(earlier[inode], now->second));
      }
    }
    reading.workers.push_back(usage);
  }
  const absl::Duration cost = ThreadCpuTime() - began;
  allowance_used_until_ =
      std::clamp(allowance_used_until_, reading.time - kAllowanceKept, reading.time) + 100 * cost;
  next_reading_ = std::clamp(allowance_used_until_, reading.time + kReadingPause,
                             reading.time + 10 * kReadingPause);
  if (readings_.size() == kReadingsKept) readings_.pop_front();
  readings_.push_back(std::move(reading));
}

std::optional<EffortMeter::Rates> EffortMeter::RatesOf(size_t local_rank, size_t intervals) const {
  if (readings_.size() < 2) return std::nullopt;
  const Reading& first =
      readings_[readings_.size() - 1 - std::min(intervals, readings_.size() - 1)];
  const Reading& last = readings_.back();
  const double seconds = absl::ToDoubleSeconds(last.time - first.time);
  // A total falls when a descendant leaves the tree without being waited for.
  const auto rate = [&](int64_t Usage::*total) {
    const int64_t growth = last.workers[local_rank].*total - first.workers[local_rank].*total;
    return static_cast<double>(std::max<int64_t>(growth, 0)) / seconds;
  };
  const auto ticks_per_second = static_cast<double>(sysconf(_SC_CLK_TCK));
  return Rates{static_cast<uint32_t>(100 * rate(&Usage::cpu_ticks) / ticks_per_second),
               static_cast<uint64_t>(std::ceil(rate(&Usage::io_bytes) + rate(&Usage::tcp_bytes))),
               rate(&Usage::main_threads_io_bytes) > 0};
}

}  // namespace muster::launcher
