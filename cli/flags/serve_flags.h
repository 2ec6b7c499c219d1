// The flags of `muster serve`.
#pragma once

#include "base/credentials.h"
#include "cli/flags/parser.h"
#include "server/log.h"
#include "server/server.h"

namespace muster::cli {

void DeclareServeFlags(Parser& parser, ServerOptions& options, Credentials& credentials,
                       LogFormat& format);

}  // namespace muster::cli
