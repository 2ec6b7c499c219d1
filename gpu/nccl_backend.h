#pragma once

#include <memory>
#include <string>

#include "gpu/backend.h"
#include "gpu/watchdog.h"

namespace muster::gpu {

// Runs on the `device`th visible GPU, with the library that NcclLibrary::Load(library_path) finds.
// After a failure a thread may still be using the backend, so exit without destroying it.
std::unique_ptr<Backend> MakeNcclBackend(Watchdog& watchdog, int device, std::string library_path);

}  // namespace muster::gpu
