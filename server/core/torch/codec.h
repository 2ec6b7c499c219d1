// Parses requests and encodes replies in the protocol of PyTorch's TCPStore, from torch 2.3 on.
//
// A request is one byte for the operation and then its fields, with no frame around it. Integers
// are little-endian, and a key or a value is a 64-bit length and then its bytes.
//
// Each connection owns a Parser, which is not thread-safe. The other functions are pure.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

namespace muster::core::torch {

// Each value is the operation's byte in the protocol.
enum class Op : uint8_t {
  kValidate,
  kSet,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kCountKeys,
  kDelete,
  kAppend,
  kMultiGet,
  kMultiSet,
  kCancelWait,
  kPing,
  kQueuePush,
  kQueuePop,
  kQueueLength,
  kListKeys,
  kBarrier,
};

// Returns whether the operation may add to what is stored.
constexpr bool Writes(Op op) {
  return op == Op::kSet || op == Op::kMultiSet || op == Op::kCompareSet || op == Op::kAdd ||
         op == Op::kAppend || op == Op::kBarrier || op == Op::kQueuePush;
}

// A client's first request is kValidate with this number.
inline constexpr int64_t kMagic = 0x3C85F7CE;

struct Request {
  Op op = Op::kValidate;
  // These point into the parser's input.
  std::vector<absl::string_view> keys;
  std::vector<absl::string_view> values;
  // The magic, the client's pid, a delta or a world size.
  int64_t number = 0;
};

class Parser {
 public:
  enum class Result { kComplete, kIncomplete, kMalformed };

  // `input` starts at a request's first byte. After kIncomplete, call this again with the same
  // bytes and more. No byte is parsed twice, and nothing is allocated for bytes that have not come.
  Result Parse(absl::string_view input);

  // After kComplete, these return the request and how many bytes it took.
  const Request& request() const { return request_; }
  size_t size() const { return size_; }
  // After kMalformed, returns what the client sent, as in "an unknown operation, 99".
  const std::string& fault() const { return fault_; }

 private:
  Result Malformed(std::string fault);

  Request request_;
  std::string fault_;
  size_t size_ = 0;
  bool under_way_ = false;
  uint64_t fields_wanted_ = 0;
  // The offset and length of each key and value so far.
  std::vector<std::pair<size_t, size_t>> fields_;
};

void AppendNumber(std::string& output, int64_t number, size_t bytes = sizeof(int64_t));
void AppendField(std::string& output, absl::string_view bytes);
// Returns the unsigned little-endian number in `bytes`, of which there are at most eight.
uint64_t ReadNumber(absl::string_view bytes);

}  // namespace muster::core::torch
