// Hands a command's credentials to a client. The function is pure, so any thread may call it.
#pragma once

#include "base/credentials.h"
#include "muster/types.h"

namespace muster {

// Returns `options` with the TLS settings of `credentials`, and with their token too unless
// `options` has a token of its own.
ClientOptions WithCredentials(ClientOptions options, const Credentials& credentials);

}  // namespace muster
