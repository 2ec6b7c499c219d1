// Encodes requests and replies of PyTorch's TCPStore protocol. It shares no code with muster's
// server, so that a mistake there is not repeated here. The functions are pure, so any thread may
// call them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace muster::bench {

enum class TcpStoreOp : char {
  kValidate = 0,
  kSet = 1,
  kGet = 3,
  kAdd = 4,
  kWait = 6,
  kAppend = 9,
  kMultiGet = 10,
  kPing = 13,
  kBarrier = 18,
};

// Appends an integer in the host's byte order.
template <typename Integer>
void AppendInteger(std::string& bytes, Integer word) {
  bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
}

// Appends `blob` after its length, which takes 64 bits.
inline void AppendBlob(std::string& bytes, std::string_view blob) {
  AppendInteger(bytes, uint64_t{blob.size()});
  bytes += blob;
}

}  // namespace muster::bench
