// Finds the executables of the programs that muster starts.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace muster {

// Returns the executable that `name` refers to: `name` itself if it has a slash, and otherwise its
// first match on PATH. Returns nullopt if there is no such executable.
std::optional<std::string> FindOnPath(const std::string& name);

// Returns the Python of the environment that VIRTUAL_ENV, or else CONDA_PREFIX, names.
std::optional<std::string> PythonOfActiveEnvironment();

// Returns the Python of the environment in which muster is installed, if that is one for training:
// it has torchrun, or the user has typed muster's path in it. An environment for muster alone, as
// pipx makes, is neither.
std::optional<std::string> PythonBesideMuster();

// Returns the Python interpreters that the user's training might use, most likely first. Each is a
// path or a name to look up on PATH, and some may not exist.
std::vector<std::string> PythonCandidates();

}  // namespace muster
