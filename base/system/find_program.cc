#include "base/system/find_program.h"

#include <unistd.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/environment_variables.h"
#include "base/system/child_process.h"

namespace muster {
namespace {

bool IsRunnable(const std::filesystem::path& path) {
  std::error_code error;
  return access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path, error);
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

std::vector<std::string> PythonCandidates() {
  if (const std::optional<std::string> chosen = Env("PYTHON_EXEC")) return {*chosen};
  std::vector<std::string> candidates;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = Env(variable)) candidates.push_back(*prefix + "/bin/python");
  }
  // The Python environment in which muster is installed counts only if it has torchrun. Otherwise
  // it may be one for muster alone, as pipx makes.
  const std::filesystem::path own_folder = std::filesystem::path(OwnExecutable()).parent_path();
  if (IsRunnable(own_folder / "torchrun")) candidates.push_back(own_folder / "python");
  candidates.insert(candidates.end(), {"python", "python3"});
  return candidates;
}

}  // namespace muster
