#include "base/system/find_program.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/environment_variables.h"
#include "base/system/child_process.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

bool IsRunnable(const fs::path& path) {
  std::error_code error;
  return access(path.c_str(), X_OK) == 0 && !fs::is_directory(path, error);
}

// Returns the Python of the environment whose folder is in `variable`.
std::optional<std::string> PythonIn(const char* variable) {
  const std::optional<std::string> prefix = Env(variable);
  return prefix ? FindOnPath(fs::path(*prefix) / "bin/python") : std::nullopt;
}

// Returns whether typing `python` would start this one. A variable can outlive its environment's
// place on PATH, as when a batch script sets PATH afresh.
bool PathLeadsTo(const fs::path& python) {
  std::optional<std::string> first = FindOnPath("python");
  if (!first) first = FindOnPath("python3");
  const fs::path folder = fs::path(first.value_or("")).parent_path();
  // pyenv reaches a virtual environment that it has activated through a script in this folder.
  if (folder.filename() == "shims") return PythonIn("VIRTUAL_ENV") == python;
  std::error_code ignored;
  return fs::equivalent(folder, python.parent_path(), ignored);
}

// Returns the Python that runs the `torchrun` in that folder. After `pip install --user`, only its
// first line says which that is.
std::optional<std::string> PythonOfTorchrun(const fs::path& folder) {
  if (IsRunnable(folder / "python")) return folder / "python";
  std::string line;
  std::getline(std::ifstream(folder / "torchrun"), line);
  const fs::path named = line.starts_with("#!/") ? line.substr(2) : "";
  const bool is_python = named.filename().string().starts_with("python") && IsRunnable(named);
  return is_python ? named.string() : FindOnPath(folder / "python3");
}

// conda activates its base environment in every shell, so that being active shows no choice.
bool IsUnusedCondaBase(const fs::path& python) {
  return Env("CONDA_DEFAULT_ENV") == "base" && PythonIn("CONDA_PREFIX") == python &&
         !IsRunnable(python.parent_path() / "torchrun");
}

}  // namespace

std::optional<std::string> FindOnPath(const std::string& name) {
  if (name.find('/') != std::string::npos)
    return IsRunnable(name) ? std::optional(name) : std::nullopt;
  const std::string path = Env("PATH").value_or("/usr/bin:/bin");
  for (const absl::string_view folder : absl::StrSplit(path, ':')) {
    const std::string candidate = absl::StrCat(folder.empty() ? "." : folder, "/", name);
    if (IsRunnable(candidate)) return candidate;
  }
  return std::nullopt;
}

std::optional<std::string> PythonOfActiveEnvironment() {
  const std::optional<std::string> python = PythonIn("VIRTUAL_ENV");
  return python ? python : PythonIn("CONDA_PREFIX");
}

std::optional<std::string> PythonBesideMuster() {
  const fs::path own_folder = fs::path(OwnExecutable()).parent_path();
  if (IsRunnable(own_folder / "torchrun")) return PythonOfTorchrun(own_folder);
  std::error_code ignored;
  const fs::path typed_folder = fs::absolute(program_invocation_name, ignored).parent_path();
  const bool is_environment = fs::exists(typed_folder / "../pyvenv.cfg", ignored) ||
                              fs::exists(typed_folder / "../conda-meta", ignored);
  if (!is_environment || !absl::StrContains(program_invocation_name, '/')) return std::nullopt;
  return FindOnPath((typed_folder / "python").lexically_normal());
}

std::vector<std::string> PythonCandidates() {
  if (const std::optional<std::string> chosen = Env("PYTHON_EXEC")) return {*chosen};
  const std::optional<std::string> beside = PythonBesideMuster();
  std::vector<std::string> candidates;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const std::optional<std::string> prefix = Env(variable);
    if (!prefix) continue;
    const fs::path python = fs::path(*prefix) / "bin/python";
    // The check looks into an environment even if its Python cannot be run.
    if (!IsRunnable(python) || (PathLeadsTo(python) && !(beside && IsUnusedCondaBase(python))))
      candidates.push_back(python);
  }
  if (beside) candidates.push_back(*beside);
  candidates.insert(candidates.end(), {"python", "python3"});
  if (const auto active = PythonOfActiveEnvironment()) candidates.push_back(*active);
  return candidates;
}

}  // namespace muster
