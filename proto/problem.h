// Builds a Problem message. Text from users must have been through Quoted() or Printable() first.
// The function is pure.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "muster/v1/store.pb.h"

namespace muster {

inline v1::Problem MakeProblem(v1::Problem::Code code, std::string message,
                               std::vector<std::string> notes = {}, std::string hint = "") {
  v1::Problem problem;
  problem.set_code(code);
  problem.set_message(std::move(message));
  for (std::string& note : notes) problem.add_notes(std::move(note));
  problem.set_hint(std::move(hint));
  return problem;
}

}  // namespace muster
