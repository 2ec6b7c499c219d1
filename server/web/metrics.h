// /metrics, in Prometheus's text format. Every label's values are fixed here, so nothing that a
// client sends can add a series.
#pragma once

#include <string>

#include "server/runtime/engine.h"
#include "server/web/chronicle.h"

namespace muster::web {

std::string RenderMetrics(const net::Engine& engine, const Chronicle& chronicle);

}  // namespace muster::web
