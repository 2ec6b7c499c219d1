#include <gtest/gtest.h>

#include <random>

#include "server/core/store.h"
#include "server/core/torch/codec.h"

namespace muster::core::torch {
namespace {

// A conversation that uses every operation, and never makes the store hang up.
std::string RandomRequests(std::mt19937& random) {
  std::string bytes(1, static_cast<char>(Op::kValidate));
  AppendNumber(bytes, kMagic, sizeof(uint32_t));
  // k: key, c: counter, v: value, n: number, p: pid, 2: a count of two.
  const std::vector<std::string> shapes = {"",   "kv", "kvv", "k",   "cn",    "2kk", "2kk",
                                           "",   "k",  "kv",  "2kk", "2kvkv", "",    "p",
                                           "kv", "k",  "k",   "",    "cn"};
  for (int i = 0; i < 60; ++i) {
    const size_t op = 1 + random() % (shapes.size() - 1);
    bytes += static_cast<char>(op);
    for (const char field : shapes[op]) {
      if (field == 'k') AppendField(bytes, "/" + std::string(random() % 3, 'k'));
      if (field == 'c') AppendField(bytes, "/counter");
      if (field == 'v') AppendField(bytes, std::string(random() % 3, 'v'));
      if (field == 'n' || field == '2') AppendNumber(bytes, 2);
      if (field == 'p') AppendNumber(bytes, 77, sizeof(uint32_t));
    }
    if (op == static_cast<size_t>(Op::kWait) || op == static_cast<size_t>(Op::kBarrier)) {
      bytes += static_cast<char>(Op::kCancelWait);
    }
  }
  return bytes;
}

// What the store sends, and "!" where it hangs up.
std::string Converse(const std::vector<std::string>& pieces) {
  const absl::Time now = absl::UnixEpoch();
  Store store({}, now);
  store.Apply(TorchOpened{1, Ip::Loopback(), "job"}, now);
  std::string heard;
  for (const std::string& piece : pieces) {
    for (const Effect& effect : store.Apply(TorchInput{1, piece}, now)) {
      if (const auto* output = std::get_if<TorchOutput>(&effect)) heard += output->bytes;
      if (std::holds_alternative<HangUp>(effect)) heard += "!";
    }
  }
  return heard;
}

void ExpectSplitsChangeNothing(const std::string& bytes, const std::string& whole) {
  std::vector<std::string> singly;
  for (size_t cut = 0; cut < bytes.size(); ++cut) {
    ASSERT_EQ(Converse({bytes.substr(0, cut), bytes.substr(cut)}), whole) << "cut at " << cut;
    singly.push_back(bytes.substr(cut, 1));
  }
  ASSERT_EQ(Converse(singly), whole);
}

TEST(TcpStoreCodec, RequestsSplitAtAnyByteParseTheSame) {
  for (unsigned seed = 0; seed < 5; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::string bytes = RandomRequests(random);
    const std::string whole = Converse({bytes});
    ASSERT_GT(whole.size(), 100);
    ASSERT_NE(whole.back(), '!');
    ExpectSplitsChangeNothing(bytes, whole);
  }
}

TEST(TcpStoreCodec, DamagedRequestsSplitAtAnyByteParseTheSame) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::string bytes = RandomRequests(random);
    bytes[random() % bytes.size()] = static_cast<char>(random());
    ExpectSplitsChangeNothing(bytes, Converse({bytes}));
  }
}

}  // namespace
}  // namespace muster::core::torch
