// The tests of --deep that each GPU runs by itself: two sustained compute loads whose results are
// compared exactly, a check for throttling under those loads, and a pattern test of free memory.
//
// Only a worker process calls this, on its main thread. The process's exit frees what it allocates.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "check/deep/deep_result.h"

namespace muster::check {

// The names of the tests, in the order in which their results arrive.
inline constexpr std::array<const char*, 4> kLoadTests = {
    "arithmetic", "tensor cores", "throttling under load", "memory pattern"};

// Runs the tests on visible GPU `index`, which takes about 45 s, and passes each result to `add`.
// An error is returned only if the GPU could not be opened.
absl::Status RunLoadTests(uint32_t index, const ResultCallback& add);

}  // namespace muster::check
