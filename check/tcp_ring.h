// The self-test's backend for hosts without GPUs: the same collectives over a ring of TCP
// connections, each rank sending to the next. Unlike NCCL, it can name the peer that failed.
#pragma once

#include <memory>

#include "gpu/backend.h"
#include "gpu/watchdog.h"

namespace muster::check {

// Ranks on other hosts dial this one at `address`.
std::unique_ptr<gpu::Backend> MakeTcpRing(gpu::Watchdog& watchdog, const std::string& address);

}  // namespace muster::check
