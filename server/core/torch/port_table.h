// Records which job has which port for PyTorch's TCPStore protocol, and whose clients may use it.
//
// That protocol carries no token, so its clients are admitted by origin. An origin is the IP
// address of another host, or the user of a process on the store's own host.
//
// The Store owns it. Only the thread that calls the Store may use it.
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

  // Gives the port to `job`, and adds `origins` to those that it admits. Another job that had this
  // port loses it.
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
