#include "launcher/result_file.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/attempt_result.h"

namespace muster::launcher {
namespace {

using Json = nlohmann::ordered_json;

std::string OutcomeOf(const Exit& exit) {
  if (exit.status.ok()) return "succeeded";
  const v1::AttemptRecord::Result result = ResultOf(exit.ending.value_or(v1::Ending()));
  const bool has_own_word = result == v1::AttemptRecord::HUNG ||
                            result == v1::AttemptRecord::STOPPED ||
                            result == v1::AttemptRecord::PREEMPTED;
  return has_own_word ? Describe(result) : "failed";
}

Json CulpritToJson(const Exit& exit) {
  const std::optional<v1::Culprit> culprit =
      exit.ending && !exit.status.ok() ? CulpritOf(*exit.ending) : std::nullopt;
  if (!culprit) return nullptr;
  return {{"ranks", culprit->ranks()},
          {"hosts", culprit->hosts()},
          {"exit_code", culprit->has_exit_code() ? Json(culprit->exit_code()) : Json()},
          {"only_first_to_fail", culprit->only_first_to_fail()}};
}

}  // namespace

bool HoldsResult(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const Json json = Json::parse(ReadFile(path, 2 * kTextBytesMax).value_or(""), nullptr,
                                /*allow_exceptions=*/false);
  return json.contains("outcome") && json.contains("restart_count");
}

absl::Status ClearResultFile(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (fs::is_directory(path, ignored))
    return UsageError(absl::StrCat("--result: ", Quoted(path), " is a folder"));
  // A pipe's reader would take an empty write for the result.
  if (fs::is_other(path, ignored) || fs::equivalent(path, "/dev/stdout", ignored) ||
      fs::equivalent(path, "/dev/stderr", ignored))
    return absl::OkStatus();
  // Another node may remove or empty the file at any moment, so its size is looked at last.
  if (std::error_code is_gone; !HoldsResult(path) && fs::file_size(path, is_gone) > 0 && !is_gone) {
    return UsageError(
               absl::StrCat("--result: ", Quoted(path), " exists, and is not an earlier result"))
        .Hint("name another file, or remove that one");
  }
  if (const absl::Status written = WriteOutputFile(path, ""); !written.ok())
    return UsageError(absl::StrCat("--result: ", written.message()));
  if (!fs::is_symlink(path, ignored)) fs::remove(path, ignored);
  return absl::OkStatus();
}

absl::Status WriteResultFile(const std::string& path, const Exit& exit) {
  const v1::AttemptInfo attempt = exit.attempt.value_or(v1::AttemptInfo());
  const Json result = {{"outcome", OutcomeOf(exit)},
                       {"exit_code", ExitCode(exit.status)},
                       {"cause", exit.status.ok() ? ""
                                 : exit.ending    ? exit.ending->cause()
                                                  : Error(exit.status).headline()},
                       {"culprit", CulpritToJson(exit)},
                       {"job", exit.job},
                       {"run_id", attempt.run_id()},
                       {"attempt", attempt.number()},
                       {"restart_count", attempt.restart_count()}};
  return WriteOutputFile(path, result.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace muster::launcher
