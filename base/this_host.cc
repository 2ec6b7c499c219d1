#include "base/this_host.h"

#include <pwd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/environment_variables.h"
#include "base/file_io.h"
#include "base/message_text.h"

namespace muster {
namespace {

// Returns one text field of the user's entry in the password database, if there is an entry.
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

std::string HostName() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? Printable(name.data()) : "unknown";
}

std::string NetworkIdentity() {
  const absl::StatusOr<std::string> boot = ReadFile("/proc/sys/kernel/random/boot_id");
  struct stat net_namespace {};
  stat("/proc/self/ns/net", &net_namespace);
  return absl::StrCat(absl::StripAsciiWhitespace(boot.value_or(HostName())), "/",
                      net_namespace.st_ino);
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
