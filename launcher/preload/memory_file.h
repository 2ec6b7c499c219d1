// The file in the user's cache folder that holds a preload::Memory. There is one for each Python,
// script and value of --preload. A file that cannot be read or written counts as empty.
//
// The functions block on the file system, and any thread may call them.
#pragma once

#include <string>

#include "launcher/preload/preload_plan.h"
#include "launcher/process/run_options.h"

namespace muster::launcher {

// Returns the empty string if the user has no cache folder.
std::string MemoryPath(const Options& options, const std::string& python);

// Leaves out the refusals whose files have changed.
preload::Memory ReadMemory(const std::string& path);
void WriteMemory(const std::string& path, preload::Memory memory);

ScriptFacts ReadScriptFacts(const Program& program);

}  // namespace muster::launcher
