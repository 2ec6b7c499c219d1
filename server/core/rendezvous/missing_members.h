// Says who is missing from a roster: by rank where ranks were asked for, by host where a list of
// hosts or an earlier attempt tells which to expect, and otherwise by the shortfall.
#pragma once

#include <map>
#include <string>

#include "server/core/rendezvous/rendezvous.h"

namespace muster::core {

// `verb` follows the job's name in the message. `joiners` must not be empty; `previous` may be
// null.
v1::Problem DescribeMissingMembers(const std::string& job, const std::string& verb,
                                   const std::map<uint64_t, Joiner>& joiners,
                                   const std::map<uint64_t, Departure>& departures,
                                   const Attempt* previous);

}  // namespace muster::core
