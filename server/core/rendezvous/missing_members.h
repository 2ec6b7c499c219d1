// Says who is missing from a rendezvous. It names ranks if the joiners asked for ranks. It names
// hosts if a list of hosts or an earlier attempt shows which to expect. Otherwise it gives only the
// count. The function is pure.
#pragma once

#include <map>
#include <string>

#include "server/core/rendezvous/rendezvous.h"

namespace muster::core {

// `verb` follows the job's name in the message, as " timed out after 5s" does. `joiners` must not
// be empty, and `previous` may be null.
v1::Problem DescribeMissingMembers(const std::string& job, const std::string& verb,
                                   const std::map<uint64_t, Joiner>& joiners,
                                   const std::map<uint64_t, Departure>& departures,
                                   const Attempt* previous);

}  // namespace muster::core
