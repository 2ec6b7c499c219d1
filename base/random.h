// Makes random strings and numbers for tokens, nonces and ids. Any thread may call the functions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace muster {

// Returns `count` random hexadecimal digits, which are unpredictable enough for secrets.
std::string RandomHex(size_t count);

// Returns a random number above zero, which also fits in an int64_t.
uint64_t RandomId();

}  // namespace muster
