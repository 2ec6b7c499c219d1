// The encoding of PyTorch's wire. It is kept apart from the server's, which is under test.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace muster::bench {

enum class TorchOp : char {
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

template <typename Integer>
void AppendWord(std::string& bytes, Integer word) {
  bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
}

inline void AppendBlob(std::string& bytes, std::string_view blob) {
  AppendWord(bytes, uint64_t{blob.size()});
  bytes += blob;
}

}  // namespace muster::bench
