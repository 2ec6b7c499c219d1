// The flags of `muster serve`.
#pragma once

#include "cli/parser.h"
#include "server/log.h"
#include "server/server.h"

namespace muster::cli {

void DeclareServeFlags(Parser& parser, ServerOptions& options, LogFormat& format);

}  // namespace muster::cli
