// Reads environment variables, and derives the default job name from them. A function that should
// not depend on this process's environment takes a Variables argument, which a test can fill in.
//
// The caller owns its Variables, which never change, so any thread may read them. Any thread may
// also read this process's environment, provided that none calls setenv() meanwhile.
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

// Returns the job that commands use when none is named: MUSTER_JOB, else a name such as
// "slurm-1234.0" from Slurm's job and step, else nullopt.
std::optional<std::string> JobFromVariables(const Variables& variables);

// Returns the value of one of this process's variables, or nullopt if it is unset or empty.
std::optional<std::string> Env(const char* name);

// Returns JobFromVariables() of this process's environment.
std::optional<std::string> JobFromEnvironment();

}  // namespace muster
