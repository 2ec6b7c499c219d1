#include "launcher/process/descendant_processes.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

// KillDescendants() gives up after this long, since a process that is stuck in a driver can outlive
// even SIGKILL.
constexpr absl::Duration kKillTime = absl::Seconds(10);
constexpr absl::Duration kReapPause = absl::Milliseconds(2);
constexpr size_t kNamedProcessesMax = 16;

struct ProcessTable {
  std::map<pid_t, std::vector<ProcessInfo>> by_parent;
  std::set<pid_t> zombies;
};

ProcessTable ReadProcessTable() {
  ProcessTable table;
  std::error_code error;
  for (std::filesystem::directory_iterator it("/proc", error), last; !error && it != last;
       it.increment(error)) {
    ProcessInfo process;
    if (!absl::SimpleAtoi(it->path().filename().string(), &process.pid)) continue;
    // It reads "PID (NAME) STATE PARENT GROUP ...", and the name may hold any character.
    const std::string stat = ReadFile(it->path() / "stat").value_or("");
    const size_t name_start = stat.find('(') + 1;
    const size_t name_end = stat.rfind(')');
    if (name_end == std::string::npos) continue;
    const std::vector<std::string> fields =
        absl::StrSplit(stat.substr(name_end), absl::MaxSplits(' ', 4));
    if (fields.size() < 4 || !absl::SimpleAtoi(fields[2], &process.parent) ||
        !absl::SimpleAtoi(fields[3], &process.group)) {
      continue;
    }
    process.name = stat.substr(name_start, name_end - name_start);
    if (fields[1] == "Z") table.zombies.insert(process.pid);
    table.by_parent[process.parent].push_back(std::move(process));
  }
  return table;
}

// Reaps the children that have exited, and returns whether any child is left.
bool ReapAll() {
  pid_t pid = 0;
  while ((pid = waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return pid == 0;
}

}  // namespace

std::vector<ProcessInfo> FindDescendants(pid_t ancestor) {
  ProcessTable table = ReadProcessTable();
  std::vector<ProcessInfo> found = std::exchange(table.by_parent[ancestor], {});
  for (size_t i = 0; i < found.size(); ++i) {
    const std::vector<ProcessInfo> children = std::exchange(table.by_parent[found[i].pid], {});
    found.insert(found.end(), children.begin(), children.end());
  }
  std::erase_if(found, [&](const ProcessInfo& each) { return table.zombies.contains(each.pid); });
  return found;
}

std::string DescribeProcesses(const std::vector<ProcessInfo>& processes) {
  std::vector<std::string> names;
  for (const ProcessInfo& process : processes) {
    if (names.size() == kNamedProcessesMax) {
      names.push_back(absl::StrCat("and ", processes.size() - kNamedProcessesMax, " more"));
      break;
    }
    names.push_back(absl::StrCat(Quoted(process.name), " (pid ", process.pid, ")"));
  }
  return absl::StrJoin(names, ", ");
}

void KillGroupWhenClosed(const Pipe& pipe, pid_t group) {
  fcntl(pipe.read.get(), F_SETOWN, -group);
  fcntl(pipe.read.get(), F_SETSIG, SIGKILL);
  fcntl(pipe.read.get(), F_SETFL, O_ASYNC);
}

void KillDescendants() {
  for (const absl::Time end = Now() + kKillTime; ReapAll() && Now() < end;) {
    ProcessTable table = ReadProcessTable();
    // Only direct children are killed, since any other pid could be reused in the meantime. When a
    // child dies, its children become this process's, and the next round kills them.
    for (const ProcessInfo& child : table.by_parent[getpid()]) kill(child.pid, SIGKILL);
    absl::SleepFor(kReapPause);
  }
}

}  // namespace muster::launcher
