// Finds the ranks that the others keep waiting for. Such a rank spends far less of its time waiting
// in collectives than a typical one does, which can be measured without comparing any clocks.
//
// WaitingMeter is a plain value and FindStragglers() is pure, so any thread may use them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "muster/v1/store.pb.h"

namespace muster::watch {

// The percent of polls at which a rank was waiting, in two periods that followed each other.
struct WaitingShares {
  uint32_t latest;
  uint32_t before;
};

// Measures one rank. A period has enough polls to tell a difference from chance, and enough steps
// that a single pause, such as a checkpoint, falls in one period only.
class WaitingMeter {
 public:
  void AddPoll(bool is_waiting, bool has_moved);
  // Returns nullopt until two periods have passed.
  std::optional<WaitingShares> shares() const;

 private:
  uint32_t polls_ = 0;
  uint32_t waits_ = 0;
  uint32_t moves_ = 0;
  std::optional<uint32_t> latest_;
  std::optional<uint32_t> before_;
};

// `shares` is in rank order. Returns the worst few, without their hosts.
std::vector<v1::Straggler> FindStragglers(const std::vector<std::optional<WaitingShares>>& shares);

}  // namespace muster::watch
