#include "ssh/environment.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/system/find_program.h"
#include "launcher/process/worker_command.h"

namespace muster::ssh {
namespace {

using ProgramKind = launcher::Program::Kind;

constexpr auto kLocalVariables = std::to_array<const char*>(
    {// These describe a machine or a login, and each host has its own.
     "HOME", "USER", "LOGNAME", "SHELL", "HOST", "HOSTNAME", "MAIL", "PWD", "OLDPWD", "SHLVL", "_",
     "TMPDIR", "TMP", "TEMP", "LANG", "LANGUAGE", "LC_*", "DISPLAY", "WAYLAND_DISPLAY",
     "XAUTHORITY", "XDG_*", "DBUS_*", "SSH_*", "GPG_*", "KRB5CCNAME", "TMUX*", "STY",
     // These give a process its place in a job, which on the hosts is for --ssh to do.
     "MUSTER_ADDR", "MUSTER_JOB", "MUSTER_TOKEN", "MUSTER_NODE_NAME", "RANK", "LOCAL_RANK",
     "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "SLURM*", "PBS_*", "OMPI_COMM_*",
     "PMI_*", "PMIX_*", "SKYPILOT_*", "KUBERNETES_*", "JOB_COMPLETION_INDEX"});

constexpr auto kPlacingVariables = std::to_array<const char*>(
    {"MUSTER_ADDR", "MUSTER_JOB", "PET_NNODES", "PET_NODE_RANK", "PET_STANDALONE",
     "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT", "PET_RDZV_ID",
     "PET_RDZV_CONF"});

bool StaysLocal(const std::string& name) {
  return std::any_of(kLocalVariables.begin(), kLocalVariables.end(),
                     [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
}

// Prefers the shell's name for the folder, since the links in it may lead elsewhere on each host.
absl::StatusOr<std::string> WorkingFolder() {
  std::error_code error;
  const std::string named = Env("PWD").value_or("");
  if (named.starts_with('/') && std::filesystem::equivalent(named, ".", error)) return named;
  const std::filesystem::path real = std::filesystem::current_path(error);
  if (error) return UsageError("the working folder has no path: " + ErrnoText(error.value()));
  return real.string();
}

// Returns `first`, followed by those folders of this process's PATH that it lacks.
std::string JoinPaths(const std::string& first) {
  std::vector<std::string> folders = absl::StrSplit(first, ':');
  for (const absl::string_view own :
       absl::StrSplit(Env("PATH").value_or(""), ':', absl::SkipEmpty())) {
    if (std::count(folders.begin(), folders.end(), own) == 0) folders.emplace_back(own);
  }
  return absl::StrJoin(folders, ":");
}

}  // namespace

absl::StatusOr<Prepare> DescribeEnvironment(const launcher::Program* program) {
  Prepare prepare;
  MUSTER_ASSIGN_OR_RETURN(*prepare.mutable_folder(), WorkingFolder());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto [name, value] =
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1)));
    if (StaysLocal(name)) continue;
    Prepare::Variable& variable = *prepare.add_variables();
    variable.set_name(name);
    variable.set_value(value);
  }
  if (program != nullptr) {
    prepare.mutable_program()->set_kind(static_cast<int>(program->kind));
    prepare.mutable_program()->set_name(program->name);
    if (program->kind == ProgramKind::kExecutable) return prepare;
  }
  // Neither the script nor an interpreter that the user has named need be on this machine.
  if (const std::optional<std::string> named = Env("PYTHON_EXEC")) {
    prepare.set_python(*named);
    return prepare;
  }
  launcher::Program any_module;
  any_module.kind = ProgramKind::kModule;
  any_module.name = "any";
  const absl::StatusOr<std::vector<std::string>> command = launcher::FindProgram(any_module);
  if (!command.ok() && program != nullptr) return command.status();
  if (command.ok()) prepare.set_python(command->front());
  return prepare;
}

absl::Status AdoptEnvironment(const Prepare& prepare) {
  if (chdir(prepare.folder().c_str()) == 0) {
    setenv("PWD", prepare.folder().c_str(), 1);
  } else if (prepare.has_program()) {
    return UsageError(absl::StrCat("cannot enter the working folder ", Quoted(prepare.folder()),
                                   ": ", ErrnoText(errno)))
        .Hint("--ssh does not copy your files; put them at the same path on every host");
  }
  // The host's start-up files must not place the node, or mix two Python environments.
  for (const char* name : kPlacingVariables) unsetenv(name);
  const auto python_variables = {"VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME"};
  for (const char* name : python_variables) {
    if (prepare.has_program()) unsetenv(name);
  }
  for (const Prepare::Variable& variable : prepare.variables()) {
    const std::string value =
        variable.name() == "PATH" ? JoinPaths(variable.value()) : variable.value();
    setenv(variable.name().c_str(), value.c_str(), 1);
  }
  if (!prepare.python().empty() && FindOnPath(prepare.python())) {
    setenv("PYTHON_EXEC", prepare.python().c_str(), 1);
  } else if (!prepare.python().empty() && prepare.has_program()) {
    return UsageError(absl::StrCat("there is no Python at ", Quoted(prepare.python())))
        .Hint("make that environment on every host, or set PYTHON_EXEC to the hosts' Python");
  }
  if (!prepare.has_program()) return absl::OkStatus();
  launcher::Program program;
  program.kind = static_cast<ProgramKind>(prepare.program().kind());
  program.name = prepare.program().name();
  return launcher::FindProgram(program).status();
}

}  // namespace muster::ssh
