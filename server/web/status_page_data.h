// Builds the JSON that status_page.js fetches and draws. Its format is private to those two files,
// and it never shows the value of a user's key.
//
// The function keeps no state. It reads the core, so only the event loop's callbacks may call it.
#pragma once

#include <optional>
#include <string>

#include "server/runtime/engine.h"
#include "server/web/event_log.h"

namespace muster::web {

// Returns the list of jobs, the details of one job, and recent events, all limited to what `rights`
// cover. If `job` is unset, the details are those of the first job in the list, in which active
// jobs come first. A store that is not active shows its role, and no jobs.
std::string RenderStatusPageData(const runtime::Engine& engine, const EventLog& event_log,
                                 const core::Rights& rights, const std::optional<std::string>& job);

}  // namespace muster::web
