#pragma once

namespace muster {

// The release, such as "0.1.0".
const char* Version();

}  // namespace muster
