#include "base/system/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/time.h"

namespace muster {
namespace {

constexpr absl::Duration kKillWait = absl::Seconds(2);

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Runs between fork and exec, where nothing may allocate or lock.
[[noreturn]] void ExecInChild(pid_t parent, char** arguments, char** variables,
                              std::vector<std::pair<int, int>>& descriptors, uint64_t file_limit,
                              int error_pipe) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  signal(SIGPIPE, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // Move every source out of the way first: one may have the number that another is to get.
  const int first_free_fd = descriptors.empty() ? 0 : descriptors.back().first + 1;
  error_pipe = fcntl(error_pipe, F_DUPFD_CLOEXEC, first_free_fd);
  for (auto& [target, source] : descriptors) source = fcntl(source, F_DUPFD_CLOEXEC, first_free_fd);
  for (const auto& [target, source] : descriptors) dup2(source, target);
  if (rlimit limit{}; file_limit != 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = file_limit;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  execvpe(arguments[0], arguments, variables);
  const int error = errno;
  _exit(write(error_pipe, &error, sizeof error) < 0 ? 126 : 127);
}

}  // namespace

std::vector<std::string> ChangeEnvironment(const EnvironmentChanges& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return ChangeEnvironment(changes, std::move(entries));
}

std::vector<std::string> ChangeEnvironment(const EnvironmentChanges& changes,
                                           std::vector<std::string> entries) {
  std::erase_if(entries, [&changes](const std::string& entry) {
    return changes.contains(entry.substr(0, entry.find('=')));
  });
  for (const auto& [name, value] : changes) {
    if (value) entries.push_back(absl::StrCat(name, "=", *value));
  }
  return entries;
}

absl::StatusOr<Child> Child::Start(const ChildOptions& options) {
  std::vector<std::string> arguments = options.arguments;
  std::vector<std::string> variables = ChangeEnvironment(options.environment);
  std::vector<char*> argument_pointers = Pointers(arguments);
  std::vector<char*> variable_pointers = Pointers(variables);
  std::vector<std::pair<int, int>> descriptors(options.descriptors.begin(),
                                               options.descriptors.end());
  MUSTER_ASSIGN_OR_RETURN(Pipe errors, Pipe::Open());

  // This process may have inherited SIGCHLD as ignored. The kernel would then discard each child's
  // exit status.
  struct sigaction inherited {};
  sigaction(SIGCHLD, nullptr, &inherited);
  if (inherited.sa_handler == SIG_IGN) signal(SIGCHLD, SIG_DFL);

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) {
    ExecInChild(parent, argument_pointers.data(), variable_pointers.data(), descriptors,
                options.file_limit, errors.write.get());
  }
  int error = errno;
  if (pid > 0) {
    Child child(pid);
    errors.write.Close();
    const std::string report = ReadAll(errors.read.get(), "a pipe", sizeof error).value_or("");
    if (report.size() != sizeof error) return child;
    std::memcpy(&error, report.data(), sizeof error);
  }
  return Failure(absl::StrCat("cannot start ", Quoted(arguments[0]), ": ", ErrnoText(error)));
}

Child::Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)), status_(other.status_) {}

Child::~Child() {
  if (pid_ == 0) return;
  Signal(SIGKILL);
  Wait(Now() + kKillWait);
}

std::optional<int> Child::Wait(absl::Time deadline) {
  for (absl::Duration pause = absl::Microseconds(200); !status_; pause *= 1.5) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = status;
    } else if (Now() >= deadline) {
      break;
    } else {
      absl::SleepFor(std::min({pause, Until(deadline), absl::Milliseconds(50)}));
    }
  }
  return status_;
}

void Child::Signal(int signal) const {
  // Once the child is reaped, its pid may belong to another process.
  if (!status_) kill(-pid_, signal);
}

std::string SignalName(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? absl::StrCat("SIG", name) : absl::StrCat("signal ", signal);
}

std::string DescribeExit(int wait_status) {
  if (WIFEXITED(wait_status)) return absl::StrCat("exited with code ", WEXITSTATUS(wait_status));
  const int signal = WTERMSIG(wait_status);
  const char* meaning = "";
  if (signal == SIGKILL) meaning = " (by a person, a scheduler, or the kernel when out of memory)";
  if (signal == SIGSEGV) meaning = " (a segmentation fault)";
  if (signal == SIGBUS) meaning = " (a bus error, often from a full /dev/shm)";
  if (signal == SIGABRT) meaning = " (it aborted)";
  return absl::StrCat("was killed by ", SignalName(signal), meaning);
}

std::string OwnExecutable() {
  std::error_code error;
  const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", error);
  // /proc/self/exe still works after the file has been replaced, but it is only the fallback
  // because it makes a poor name in `ps`.
  return std::filesystem::exists(path, error) ? path.string() : "/proc/self/exe";
}

}  // namespace muster
