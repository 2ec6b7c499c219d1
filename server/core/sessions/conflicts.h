// Builds the refusal for a caller that contradicts an earlier one. Each names both processes:
// `holder` came first, and `caller` is refused. Only the thread that calls the Store may use these
// functions.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "base/rank_set.h"
#include "server/core/sessions/session.h"

namespace muster::core {

Conflict WorldSizeConflict(const std::string& job, const SessionPtr& holder, const v1::World& held,
                           const Session& caller, const v1::World& wanted);
Conflict PositionConflict(const std::string& job, const SessionPtr& holder, const Session& caller,
                          const RankSet& positions, absl::string_view noun);
Conflict CommandConflict(const std::string& job, const SessionPtr& holder, const Session& caller);
Conflict SettingConflict(const std::string& job, const SessionPtr& holder, const std::string& held,
                         const Session& caller, const std::string& wanted, const std::string& name);

// Returns one line about a refusal, for the processes that go on waiting.
std::string DescribeRefusal(const v1::Problem& refusal);

}  // namespace muster::core
