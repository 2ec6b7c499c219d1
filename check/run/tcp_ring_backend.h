// The self-test's backend for hosts without GPUs. It runs the same collectives as NCCL over a ring
// of TCP connections, in which each rank sends to the next. Unlike NCCL, it can name the peer that
// failed.
//
// The caller owns the backend, and uses it from one thread.
#pragma once

#include <memory>

#include "gpu/collective_backend.h"
#include "gpu/watchdog.h"

namespace muster::check {

// Ranks on other hosts dial this one at `address`. `watchdog` must outlive the backend, and its
// client must have joined.
std::unique_ptr<gpu::Backend> MakeTcpRing(gpu::Watchdog& watchdog, const std::string& address);

}  // namespace muster::check
