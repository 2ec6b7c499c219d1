// The self-test's backend that runs collectives on a GPU with NCCL.
//
// The caller owns the backend, and calls it on the thread that uses the watchdog, which must
// outlive it.
#pragma once

#include <memory>
#include <string>

#include "gpu/collective_backend.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// Returns a backend for the `device`th visible GPU, which uses the library that
// NcclLibrary::Load(library_path) finds. After a failure a background thread may still be using the
// backend, so exit the process without destroying it.
std::unique_ptr<Backend> MakeNcclBackend(Watchdog& watchdog, int device, std::string library_path);

}  // namespace muster::gpu
