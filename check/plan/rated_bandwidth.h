// Estimates the bandwidth that all-reduce should reach on the links that NCCL used, which is called
// their rating. Comparing nodes with each other cannot show that a whole cluster is slow, but
// comparing with the rating can. docs/check.md justifies the margins. The functions are pure, so
// any thread may call them.
#pragma once

#include <cstdint>

#include "check/common/check.pb.h"

namespace muster::check {

// A test is slow if it reaches less than this fraction of its rating.
inline constexpr double kSlowShareOfRating = 0.25;

// Returns the bus bandwidth that `node`'s links are rated for in one test, in 10^9 bytes a second,
// or zero if there is no trustworthy rating.
double RatedBusbw(const Node& node, const Transport& transport);

// Returns whether an all-reduce of `bytes` among `ranks` ranks is large enough that, at a bus
// bandwidth of `busbw`, moving the data takes at least as long as the latency.
bool IsBandwidthBound(double bytes, uint32_t ranks, double busbw);

// Returns whether one run took so long that latency cannot explain it, whatever its size.
bool TooLongForLatency(double seconds, uint32_t ranks);

}  // namespace muster::check
