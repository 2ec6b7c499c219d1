// Which job has which port for PyTorch's wire, so that a store that restarts can open them again.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "server/core/changes.h"

namespace muster::core {

class PortTable {
 public:
  explicit PortTable(Changes& changes) : changes_(changes) {}

  // Replaces the job's port, and the port's job.
  void Assign(uint16_t port, const std::string& job);
  const std::map<uint16_t, std::string>& jobs() const { return jobs_; }

 private:
  Changes& changes_;
  std::map<uint16_t, std::string> jobs_;
};

}  // namespace muster::core
