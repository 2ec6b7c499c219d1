#include "discovery/node_environment.h"

#include <unistd.h>

#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/file_io.h"
#include "base/host_list.h"
#include "base/socket.h"
#include "base/system/program_output.h"
#include "base/time.h"

namespace muster::discovery {
namespace {

constexpr size_t kAncestorsMax = 256;
constexpr absl::Duration kNameCheckTime = absl::Seconds(3);
constexpr absl::Duration kScontrolTimeout = absl::Seconds(30);

// Appends `pid` and its ancestors.
void AddAncestors(pid_t pid, std::vector<Ancestor>& ancestors) {
  for (; pid > 0 && ancestors.size() < kAncestorsMax; pid = ParentOf(pid)) {
    const std::string folder = absl::StrCat("/proc/", pid);
    std::error_code ignored;
    const std::string input = std::filesystem::read_symlink(folder + "/fd/0", ignored).string();
    ancestors.push_back(
        {absl::StrSplit(ReadFile(folder + "/cmdline").value_or(""), '\0', absl::SkipEmpty()),
         input.starts_with("/dev/pts/")});
  }
}

bool AllResolve(const std::vector<std::string>& names) {
  const Deadline deadline = {Now() + kNameCheckTime};
  for (const std::string& name : names) {
    if (deadline.Passed()) break;
    if (!Resolve(name, {Now() + kNameCheckTime}).ok()) return false;
  }
  return true;
}

absl::StatusOr<std::string> ShowSlurmNodes(const std::vector<std::string>& nodes) {
  return OutputOf({"scontrol", "--oneliner", "show", "node", FoldHosts(nodes)},
                  Now() + kScontrolTimeout);
}

}  // namespace

pid_t ParentOf(pid_t pid) {
  const std::string stat = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  // The process's name in parentheses is followed by its state and its parent.
  const std::vector<std::string> fields = absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ');
  pid_t parent = 0;
  return fields.size() > 2 && fields[1] != "Z" && absl::SimpleAtoi(fields[2], &parent) ? parent : 0;
}

NodeEnvironment ReadNodeEnvironment(const Credentials& credentials) {
  NodeEnvironment environment = {.variables = Variables::OfThisProcess(),
                                 .pod = ReadPodIdentity(),
                                 .token = FindToken(credentials.token, credentials.token_source),
                                 .all_resolve = AllResolve,
                                 .show_slurm_nodes = ShowSlurmNodes};
  if (pid_t task = 0; absl::SimpleAtoi(Env("SLURM_TASK_PID").value_or(""), &task)) {
    AddAncestors(getppid(), environment.ancestors);
    // A process whose parent has exited no longer descends from the task that started it.
    AddAncestors(task, environment.ancestors);
  }
  return environment;
}

}  // namespace muster::discovery
