// The JSON that page.js draws. It is private to the two, and holds no key's value.
#pragma once

#include <optional>
#include <string>

#include "server/core/store.h"
#include "server/web/chronicle.h"

namespace muster::web {

// Describes `job` closely, or else the one likeliest to be looked for. It shows only what `rights`
// cover.
std::string RenderOverview(const core::Store& store, const Chronicle& chronicle,
                           const core::Rights& rights, const std::optional<std::string>& job);

}  // namespace muster::web
