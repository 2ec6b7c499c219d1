#include "launcher/process/worker_command.h"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/system/find_program.h"
#include "base/this_host.h"

namespace muster::launcher {
namespace {

// The kernel would take a carriage return as part of the interpreter's name, and report that as a
// missing file.
absl::Status CheckFirstLine(const std::string& path) {
  constexpr std::streamsize kLineBytes = 256;
  std::array<char, kLineBytes> bytes{};
  std::ifstream(path).getline(bytes.data(), kLineBytes);
  const std::string_view line = bytes.data();
  if (!line.starts_with("#!") || !line.ends_with('\r')) return absl::OkStatus();
  return UsageError(Quoted(path) + " cannot be run, since it has Windows line endings (CRLF)")
      .Hint("convert it, for example with `dos2unix`");
}

// Warns if the user might expect another Python than `chosen`, and has not said which.
void WarnOfOtherPython(const std::filesystem::path& chosen) {
  if (Env("PYTHON_EXEC") || chosen.parent_path().filename() == "shims") return;
  for (const auto& [other, which] :
       {std::pair(PythonOfActiveEnvironment(), "the active environment's"),
        std::pair(PythonBesideMuster(), "the one beside muster")}) {
    std::error_code ignored;
    if (!other || std::filesystem::equivalent(std::filesystem::path(*other).parent_path(),
                                              chosen.parent_path(), ignored)) {
      continue;
    }
    PrintWarning(absl::StrCat("the workers run under ", Printable(chosen.string()),
                              ", and not under ", which, ", ", Printable(*other),
                              "; set PYTHON_EXEC to choose"));
  }
}

}  // namespace

absl::StatusOr<std::string> FindPython() {
  if (const std::optional<std::string> chosen = Env("PYTHON_EXEC")) {
    if (FindOnPath(*chosen)) return *chosen;
    return UsageError(absl::StrCat("PYTHON_EXEC names ", Quoted(*chosen), ", which cannot be run"));
  }
  for (const std::string& candidate : PythonCandidates()) {
    if (const std::optional<std::string> found = FindOnPath(candidate)) return *found;
  }
  return UsageError("no Python was found to run the workers")
      .Hint("activate an environment, set PYTHON_EXEC, or pass --no-python");
}

absl::StatusOr<std::vector<std::string>> FindProgram(const Program& program) {
  if (program.kind == Program::Kind::kExecutable) {
    if (const std::optional<std::string> path = FindOnPath(program.name)) {
      MUSTER_RETURN_IF_ERROR(CheckFirstLine(*path));
      return std::vector{program.name};
    }
    return UsageError(absl::StrCat("the program ", Quoted(program.name),
                                   " was not found, or cannot be run"))
        .Hint("--no-python looks on PATH; write ./NAME for a file in this folder");
  }
  if (program.kind == Program::Kind::kModule &&
      absl::StripAsciiWhitespace(program.name) != program.name)
    return UsageError(Quoted(program.name) + " is not the name of a module");
  if (program.kind == Program::Kind::kScript && access(program.name.c_str(), R_OK) != 0) {
    std::error_code ignored;
    return UsageError(absl::StrCat("cannot read the script ", Quoted(program.name), ": ",
                                   ErrnoText(errno)))
        .Note(absl::StrCat("on ", HostName(), ", in ",
                           std::filesystem::current_path(ignored).string()))
        .Hint(FindOnPath(program.name) ? "to run a program, pass --no-python"
                                       : "for a module, pass -m");
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string python, FindPython());
  WarnOfOtherPython(python);
  std::vector<std::string> words = {python, "-u"};
  if (program.kind == Program::Kind::kModule) words.emplace_back("-m");
  words.push_back(program.name);
  return words;
}

std::vector<std::string> WorkerCommand(std::vector<std::string> start, const Program& program,
                                       int local_rank) {
  if (!program.local_rank_flag.empty()) {
    start.push_back(absl::StrCat(program.local_rank_flag, "=", local_rank));
  }
  for (const std::string& argument : program.arguments) {
    start.push_back(Substitute(argument, {{"local_rank", absl::StrCat(local_rank)}}));
  }
  return start;
}

std::string Substitute(const std::string& text, const std::map<std::string, std::string>& values) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '$' && text[i + 1] == '$') {
      result += text[i++];
      continue;
    }
    if (text[i] == '$') {
      const bool braced = text[i + 1] == '{';
      const size_t start = i + (braced ? 2 : 1);
      size_t end = start;
      while (absl::ascii_isalnum(static_cast<unsigned char>(text[end])) || text[end] == '_') ++end;
      const auto value = values.find(text.substr(start, end - start));
      if (value != values.end() && (!braced || text[end] == '}')) {
        result += value->second;
        i = braced ? end : end - 1;
        continue;
      }
    }
    result += text[i];
  }
  return result;
}

absl::StatusOr<std::string> DeviceOf(int local_rank) {
  const std::optional<std::string> visible = Env("CUDA_VISIBLE_DEVICES");
  if (!visible) return absl::StrCat(local_rank);
  const std::vector<std::string> devices = absl::StrSplit(*visible, ',');
  if (static_cast<size_t>(local_rank) < devices.size()) {
    return std::string(absl::StripAsciiWhitespace(devices[static_cast<size_t>(local_rank)]));
  }
  return UsageError("--virtual-local-rank needs a GPU for each worker")
      .Note(
          absl::StrCat(local_rank + 1, " workers, but CUDA_VISIBLE_DEVICES is ", Quoted(*visible)));
}

}  // namespace muster::launcher
