// Ends `bench` after a failure, since a run with a wrong answer must yield no figures. Any thread
// may call these functions.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "base/console.h"
#include "base/error.h"

namespace muster::bench {

[[noreturn]] inline void Die(const std::string& why) {
  PrintError(Failure(why));
  std::_Exit(1);
}

inline void Require(bool holds, std::string_view otherwise) {
  if (!holds) Die(std::string(otherwise));
}

}  // namespace muster::bench
