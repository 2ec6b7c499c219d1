// What a caller of the store may do. server/net/access.h decides it, and the core enforces it.
#pragma once

#include <string>

#include "base/token.h"

namespace muster::core {

struct Rights {
  bool Covers(const std::string& name) const { return IsPartOfJob(name, job); }

  // The job that it may use, with those under that name. Empty means every job.
  std::string job = {};
  // It has no token. It may only ask to join as a node, until it has been given a place.
  bool applicant = false;
};

}  // namespace muster::core
