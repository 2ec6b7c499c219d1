#include "launcher/preload/memory_file.h"

#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/crypto.h"
#include "base/environment_variables.h"
#include "base/file_io.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

constexpr size_t kPreloadFileBytesMax = size_t{8} << 20;

std::string ShortHash(const std::string& text) {
  constexpr size_t kBytes = 12;
  return absl::BytesToHexString(Sha256({text}).value_or("").substr(0, kBytes));
}

std::string StampOfFile(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return "missing";
  return absl::StrCat(status.st_size, "/", status.st_mtim.tv_sec, ".", status.st_mtim.tv_nsec);
}

}  // namespace

std::string MemoryPath(const Options& options, const std::string& python) {
  namespace fs = std::filesystem;
  fs::path cache = Env("XDG_CACHE_HOME").value_or("");
  if (!cache.is_absolute()) cache = fs::path(Env("HOME").value_or("")) / ".cache";
  if (!cache.is_absolute()) return "";
  std::error_code ignored;
  const std::vector<std::string> key = {
      python, fs::absolute(options.program.name, ignored).lexically_normal(),
      absl::StrJoin(*options.preload, ",")};
  return cache / "muster" / "preload" / (ShortHash(absl::StrJoin(key, "\n")) + ".json");
}

preload::Memory ReadMemory(const std::string& path) {
  preload::Memory memory;
  if (!FromJson(ReadFile(path, kPreloadFileBytesMax).value_or(""), memory)) return {};
  auto& refusals = *memory.mutable_refusals();
  const auto is_outdated = [](const preload::Refusal& refusal) {
    return refusal.file_stamp() != StampOfFile(refusal.file());
  };
  refusals.erase(std::remove_if(refusals.begin(), refusals.end(), is_outdated), refusals.end());
  return memory;
}

void WriteMemory(const std::string& path, preload::Memory memory) {
  for (preload::Refusal& refusal : *memory.mutable_refusals()) {
    if (refusal.file_stamp().empty()) refusal.set_file_stamp(StampOfFile(refusal.file()));
  }
  const std::string text = ToJson(memory) + "\n";
  // Many nodes may share the folder, so only those that have news write to it.
  if (path.empty() || ReadFile(path, kPreloadFileBytesMax).value_or("") == text) return;
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  ReplaceFile(path, text).IgnoreError();
}

ScriptFacts ReadScriptFacts(const Program& program) {
  // Reading a pipe would take the script away from the workers.
  std::error_code ignored;
  if (program.kind != Program::Kind::kScript ||
      !std::filesystem::is_regular_file(program.name, ignored)) {
    return {};
  }
  const std::string source = ReadFile(program.name, kPreloadFileBytesMax).value_or("");
  return {ShortHash(source), FindAssignedVariables(source)};
}

}  // namespace muster::launcher
