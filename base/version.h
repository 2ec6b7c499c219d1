// The version of this build of muster. Any thread may call the function.
#pragma once

namespace muster {

// Returns the release number, such as "0.1.0".
const char* Version();

}  // namespace muster
