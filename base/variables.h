// A set of environment variables as a value, so that code which decides by them can be pure.
//
// The caller owns its Variables. They never change, so any thread may read them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

namespace muster {

class Variables {
 public:
  Variables() = default;
  explicit Variables(std::map<std::string, std::string> values) : values_(std::move(values)) {}
  // Returns a copy of this process's environment.
  static Variables OfThisProcess();

  // Returns the variable's value. As in Env(), a variable that is empty counts as unset.
  std::optional<std::string> Get(const std::string& name) const;

 private:
  std::map<std::string, std::string> values_;
};

// Returns the job that commands use when none is named: MUSTER_JOB, else Slurm's job and step.
std::optional<std::string> JobFromVariables(const Variables& variables);

}  // namespace muster
