// Reads environment variables. A function that should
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

  // Returns the variable's value as Env() does.
  std::optional<std::string> Get(const std::string& name) const;

 private:
  std::map<std::string, std::string> values_;
};

// Returns the value of one of this process's variables, or nullopt if it is unset or empty.
// White space around the value and a byte order mark before it are dropped, since a script or a
// file of variables that was saved on Windows leaves them there.
std::optional<std::string> Env(const char* name);

}  // namespace muster
