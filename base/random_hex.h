// Makes random strings for tokens, nonces and ids. Any thread may call the function.
#pragma once

#include <cstddef>
#include <string>

namespace muster {

// Returns `count` random hexadecimal digits, which are unpredictable enough for secrets.
std::string RandomHex(size_t count);

}  // namespace muster
