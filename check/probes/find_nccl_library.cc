#include "check/probes/find_nccl_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/socket.h"
#include "base/system/child_process.h"
#include "base/system/find_program.h"
#include "base/system/program_output.h"
#include "base/time.h"
#include "check/common/probe_results.h"
#include "gpu/nccl_library.h"

namespace muster::check {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSearchProbe = "training's NCCL";
// Prints Python's prefix and its folders of packages, without importing PyTorch. The last line is
// PyTorch's own folder, which an editable install keeps elsewhere.
constexpr const char* kPythonScript = R"(
import sys
sys.path = [folder for folder in sys.path if folder]
from importlib.util import find_spec
torch = find_spec("torch")
print("muster:", sys.prefix, *sys.path, torch and torch.origin or "", sep="\n")
)";

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

struct PythonEnvironment {
  fs::path prefix;
  std::vector<fs::path> package_folders = {};
  // Empty if PyTorch is not installed.
  fs::path torch = {};
};

absl::StatusOr<PythonEnvironment> AskPython(const std::string& python, absl::Time deadline) {
  MUSTER_ASSIGN_OR_RETURN(const std::string output,
                          OutputOf({python, "-c", kPythonScript}, deadline));
  // A site's start-up code may print lines of its own first.
  std::vector<std::string> lines = absl::StrSplit(absl::StripSuffix(output, "\n"), '\n');
  lines.erase(lines.begin(), std::find(lines.begin(), lines.end(), "muster:"));
  if (lines.size() < 3) return Failure(Quoted(python) + " does not behave as Python does");
  return PythonEnvironment{
      lines[1], {lines.begin() + 2, lines.end() - 1}, fs::path(lines.back()).parent_path()};
}

// Guesses the package folders of an environment whose Python cannot be run, as when it was made in
// another container.
PythonEnvironment GuessFromPrefix(const fs::path& prefix) {
  PythonEnvironment environment = {prefix};
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(prefix / "lib", ignored)) {
    if (!entry.path().filename().string().starts_with("python3")) continue;
    for (const char* name : {"site-packages", "dist-packages"})
      environment.package_folders.push_back(entry.path() / name);
  }
  return environment;
}

// Returns the NCCL that the dynamic loader would give PyTorch, whose own search path may come
// before LD_LIBRARY_PATH. Returns an empty string if there is none.
std::string AskLoader(const fs::path& torch_library, absl::Time deadline, Node& node) {
  const absl::StatusOr<std::string> listing = OutputOf({"ldd", torch_library}, deadline);
  if (!listing.ok()) {
    AddProbe(node, kSearchProbe, Probe::SKIPPED, Error(listing.status()).headline());
    return "";
  }
  for (absl::string_view line : absl::StrSplit(*listing, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (!absl::ConsumePrefix(&line, absl::StrCat(gpu::kNcclSoname, " => "))) continue;
    return line == "not found" ? "" : std::string(line.substr(0, line.rfind(" (")));
  }
  AddProbe(node, kSearchProbe, Probe::SKIPPED,
           Printable(torch_library.string()) + " has NCCL built in, so another NCCL was tested");
  return "";
}

// Returns the path of `environment`'s NCCL, or an empty string if it has none.
std::string FindIn(const PythonEnvironment& environment, absl::Time deadline, Node& node) {
  const fs::path torch_library = environment.torch / "lib/libtorch_cuda.so";
  if (!environment.torch.empty() && Exists(torch_library)) {
    if (std::string path = AskLoader(torch_library, deadline, node); !path.empty()) return path;
  }
  for (const fs::path& folder : environment.package_folders) {
    const fs::path path = folder / "nvidia/nccl/lib" / gpu::kNcclSoname;
    if (Exists(path)) return path;
  }
  // conda installs NCCL here. Under /usr the choice is left to the dynamic loader, so that
  // LD_LIBRARY_PATH applies.
  const fs::path path = environment.prefix / "lib" / gpu::kNcclSoname;
  return environment.prefix != "/usr" && Exists(path) ? path.string() : "";
}

}  // namespace

std::string FindTrainingNccl(absl::Time deadline, Node& node) {
  // If LD_PRELOAD has loaded an NCCL into this process, it would load the same one for training.
  if (dlopen(gpu::kNcclSoname, RTLD_NOW | RTLD_NOLOAD) != nullptr) return "";
  std::vector<std::string> pythons = PythonCandidates();
  // The environment that muster was installed in is searched even if it has no PyTorch, but only
  // after the active environments.
  pythons.insert(std::find(pythons.begin(), pythons.end(), "python"),
                 fs::path(OwnExecutable()).parent_path() / "python");
  std::set<std::string> asked;
  for (const std::string& name : pythons) {
    const std::optional<std::string> python = FindOnPath(name);
    if (!asked.insert(python.value_or(name)).second) continue;
    PythonEnvironment environment;
    if (python) {
      const absl::StatusOr<PythonEnvironment> answer = AskPython(*python, deadline);
      if (!answer.ok()) {
        AddProbe(node, kSearchProbe, Probe::SKIPPED, Error(answer.status()).headline());
        continue;
      }
      environment = *answer;
    } else if (fs::path(name).has_parent_path()) {
      environment = GuessFromPrefix(fs::path(name).parent_path().parent_path());
    } else {
      continue;
    }
    const std::string path = FindIn(environment, deadline, node);
    if (!path.empty()) return fs::path(path).lexically_normal();
    if (!environment.torch.empty()) break;
  }
  return "";
}

}  // namespace muster::check
