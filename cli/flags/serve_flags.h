// Declares the flags of `muster serve`. The command owns the values that they fill in, and calls
// this on the main thread.
#pragma once

#include "base/credentials.h"
#include "cli/flags/parser.h"
#include "server/log.h"
#include "server/server.h"

namespace muster::cli {

// `options`, `credentials` and `format` must outlive the parser's Parse().
void DeclareServeFlags(Parser& parser, ServerOptions& options, Credentials& credentials,
                       LogFormat& format);

}  // namespace muster::cli
