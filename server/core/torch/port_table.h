// Which job has which port for PyTorch's protocol, and whose PyTorch clients may use it.
//
// That protocol carries no token, so its clients are admitted by origin: the IP address of another
// host, or the user of a process on the store's own host.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "server/core/common/change_tracker.h"

namespace muster::core {

class PortTable {
 public:
  struct Port {
    uint16_t number = 0;
    std::set<std::string> origins = {};
  };

  PortTable(ChangeTracker& changes, std::string token_id)
      : changes_(changes), token_id_(std::move(token_id)) {}

  // Adds `origins` to those that the job has. Another job that had this number loses it.
  void Assign(const std::string& job, uint16_t number, const std::set<std::string>& origins);
  void Release(const std::string& job);

  bool Admits(const std::string& job, const std::string& origin) const;
  const std::map<std::string, Port>& by_job() const { return by_job_; }

 private:
  ChangeTracker& changes_;
  const std::string token_id_;
  std::map<std::string, Port> by_job_;
};

}  // namespace muster::core
