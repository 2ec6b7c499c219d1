#include "base/environment_variables.h"

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster {

Variables Variables::OfThisProcess() {
  std::map<std::string, std::string> values;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    // If a name occurs twice, the first counts, as it does for getenv().
    values.insert(variable);
  }
  return Variables(std::move(values));
}

std::optional<std::string> Variables::Get(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

std::optional<std::string> JobFromVariables(const Variables& variables) {
  if (std::optional<std::string> job = variables.Get("MUSTER_JOB")) return job;
  const std::optional<std::string> slurm_job = variables.Get("SLURM_JOB_ID");
  if (!slurm_job) return std::nullopt;
  const std::optional<std::string> step = variables.Get("SLURM_STEP_ID");
  return absl::StrCat("slurm-", *slurm_job, step ? "." : "", step.value_or(""));
}

std::optional<std::string> Env(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::string> JobFromEnvironment() {
  return JobFromVariables(Variables::OfThisProcess());
}

}  // namespace muster
