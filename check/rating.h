// What all-reduce should reach on the links that NCCL used, so that a cluster which is slow
// throughout can be told from a healthy one. docs/check.md justifies the margins. Pure.
#pragma once

#include <cstdint>

#include "check/common/check.pb.h"

namespace muster::check {

// A test is slow under this share of its rating.
inline constexpr double kSlowShareOfRating = 0.25;

// The bus bandwidth that `node`'s links are rated for in one test, in 10^9 bytes a second. Zero if
// there is no rating to trust.
double RateLinks(const Node& node, const Transport& transport);

// Whether an all-reduce of `bytes` is large enough for a bus bandwidth of `busbw` to show, despite
// the latency of `ranks` ranks.
bool MeasuresBandwidth(double bytes, uint32_t ranks, double busbw);

// Whether one run took so long that latency cannot explain it, whatever its size.
bool OutlastsLatency(double seconds, uint32_t ranks);

}  // namespace muster::check
