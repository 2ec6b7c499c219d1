// Renders /metrics in Prometheus's text format. The values of every label are fixed in the code, so
// nothing that a client sends can add a time series.
//
// The function keeps no state. It reads the engine, so only the event loop's callbacks may call it.
#pragma once

#include <string>

#include "server/runtime/engine.h"
#include "server/web/event_log.h"

namespace muster::web {

std::string RenderMetrics(const runtime::Engine& engine, const EventLog& event_log);

}  // namespace muster::web
