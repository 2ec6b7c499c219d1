// Finds the programs that muster starts.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace muster {

// The executable file that `name` means: itself if it holds a slash, else its first match on PATH.
std::optional<std::string> FindOnPath(const std::string& name);

// The names of the Pythons that training might use, likeliest first. Some may not exist.
std::vector<std::string> PythonCandidates();

}  // namespace muster
