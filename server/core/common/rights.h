// What a caller of the store may do. The server's access rules decide it, and the core enforces it.
// It is a plain value.
#pragma once

#include <string>

#include "base/token.h"

namespace muster::core {

struct Rights {
  bool Covers(const std::string& name) const { return IsPartOfJob(name, job); }

  // The job that it may use, with those under that name. Empty means every job.
  std::string job = {};
  // An applicant is a caller without a token, at a store that a node hosts. It may only ask to join
  // as a node, until it has been given a place.
  bool applicant = false;
};

}  // namespace muster::core
