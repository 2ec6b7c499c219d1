#include "launcher/process/worker_failure.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/stable_hash.h"
#include "base/system/child_process.h"
#include "base/this_host.h"
#include "base/time.h"
#include "watch/symptom.h"

namespace muster::launcher {
namespace {

constexpr size_t kQuotedLineBytes = 400;

// Returns what to change if `line` is a parser's complaint about the option for the local rank, and
// otherwise the empty string. A usage text names that option too, whatever is wrong.
std::string AdviseOnLocalRank(const std::string& line) {
  const auto says = [&line](const char* phrase) { return absl::StrContains(line, phrase); };
  if (!says("--local_rank") && !says("--local-rank")) return "";
  if (says("arguments are required") || says("Missing option")) {
    return absl::StrCat(
        "scripts differ on that argument, and this one needs it: add `--local-rank-arg ",
        says("--local_rank") ? "underscore" : "dash",
        "` to `muster run`, or have the script read the variable LOCAL_RANK");
  }
  if (!says("unrecognized arguments") && !says("No such option")) return "";
  return "scripts differ on that argument; choose with --local-rank-arg dash, underscore or none";
}

}  // namespace

watch::Exit::Symptom WorkerFailure::FindSymptom() const {
  if (DiedOfOwnSignal()) return watch::Exit::NONE;
  return watch::FindSymptom(absl::StrJoin(last_lines, "\n"));
}

bool WorkerFailure::DiedOfOwnSignal() const {
  return WIFSIGNALED(status) && watch::IsOwnSignal(WTERMSIG(status));
}

int WorkerFailure::code() const {
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

uint32_t WorkerFailure::Digest(bool had_hook) const {
  if (had_hook && exception.empty() && !DiedOfOwnSignal()) return 0;
  std::string message = exception.empty() && !last_lines.empty() ? last_lines.back() : exception;
  // Ranks, times and addresses differ between workers that fail for one reason.
  std::erase_if(message, absl::ascii_isxdigit);
  return 1 + HashOfName(absl::StrCat(code(), " ", DiedOfOwnSignal() ? "" : message), UINT32_MAX);
}

v1::Ending WorkerFailure::Describe() const {
  v1::Ending ending;
  ending.set_cause(
      absl::StrCat("rank ", rank, " (", HostName(), ", pid ", pid, ") ", DescribeExit(status)));
  const std::string stream = has_one_stream ? "output: " : "stderr: ";
  for (const std::string& line : last_lines)
    ending.add_details(Printable(stream + line.substr(0, kQuotedLineBytes)));
  if (!error_file.empty() && access(error_file.c_str(), F_OK) == 0)
    ending.add_details(Printable("its error file is " + error_file));
  if (absl::StartsWith(exception, "ModuleNotFoundError") && !python.empty()) {
    ending.add_details(Printable("it ran under " + python));
    ending.set_hint("install the module there, activate the right environment, or set PYTHON_EXEC");
  }
  // argparse and click exit with 2 after their complaint, and would do so again after a restart.
  const std::string advice =
      code() == 2 && !last_lines.empty() ? AdviseOnLocalRank(last_lines.back()) : "";
  if (!advice.empty()) {
    ending.set_hint(advice);
    ending.set_last(true);
  }
  return ending;
}

void WriteErrorFile(const std::string& cause, const WorkerFailure* local) {
  using nlohmann::json;
  const std::optional<std::string> path = Env("TORCHELASTIC_ERROR_FILE");
  if (!path) return;
  json report =
      json::parse(local != nullptr ? ReadFile(local->error_file).value_or("") : "", nullptr,
                  /*allow_exceptions=*/false);
  if (!report.is_object() || !report["message"].is_object()) {
    const json extra = {{"py_callstack", ""},
                        {"timestamp", absl::StrCat(absl::ToUnixSeconds(Now()))}};
    report = {{"message", {{"message", cause}, {"extraInfo", extra}}}};
  }
  if (local != nullptr) report["message"]["errorCode"] = local->code();
  std::ofstream file(*path);
  file << report.dump(2, ' ', false, json::error_handler_t::replace) << std::flush;
  if (!file) PrintWarning("cannot write TORCHELASTIC_ERROR_FILE, " + Quoted(*path));
}

}  // namespace muster::launcher
