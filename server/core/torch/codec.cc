#include "server/core/torch/codec.h"

#include <array>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/limits.h"

namespace muster::core::torch {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Layout {
  // How many fields there are. The first is a key, and any others are values.
  uint8_t fields;
  // Whether a count comes first, and the fields repeat that many times.
  bool counted;
  // The size of the number at the end of the request.
  uint8_t number_bytes;
};

// The layout of each operation, in the order of Op.
constexpr auto kLayouts = std::to_array<Layout>({
    {0, false, 4}, {2, false, 0}, {3, false, 0}, {1, false, 0}, {1, false, 8},
    {1, true, 0},  {1, true, 0},  {0, false, 0}, {1, false, 0}, {2, false, 0},
    {1, true, 0},  {2, true, 0},  {0, false, 0}, {0, false, 4}, {2, false, 0},
    {1, false, 0}, {1, false, 0}, {0, false, 0}, {1, false, 8},
});
constexpr size_t kLengthBytes = sizeof(uint64_t);

}  // namespace

Parser::Result Parser::Parse(absl::string_view input) {
  if (input.empty()) return Result::kIncomplete;
  const auto op = static_cast<uint8_t>(input[0]);
  if (op >= kLayouts.size()) return Malformed(absl::StrCat("an unknown operation, ", op));
  const Layout& layout = kLayouts[op];
  if (!under_way_) {
    size_ = layout.counted ? 1 + kLengthBytes : 1;
    if (input.size() < size_) return Result::kIncomplete;
    const uint64_t count = layout.counted ? ReadNumber(input.substr(1, kLengthBytes)) : 1;
    if (count > kKeysPerRequestMax) {
      return Malformed(absl::StrCat(count, " keys at once; the limit is ", kKeysPerRequestMax));
    }
    fields_wanted_ = count * layout.fields;
    fields_.clear();
    under_way_ = true;
  }

  while (fields_.size() < fields_wanted_) {
    if (input.size() < size_ + kLengthBytes) return Result::kIncomplete;
    const uint64_t length = ReadNumber(input.substr(size_, kLengthBytes));
    const bool is_key = fields_.size() % layout.fields == 0;
    if (const size_t limit = is_key ? kKeyBytesMax : kValueBytesMax; length > limit) {
      return Malformed(absl::StrCat(is_key ? "a key of " : "a value of ", length,
                                    " bytes; the limit is ", FormatBytes(limit)));
    }
    const size_t end = size_ + kLengthBytes + length;
    if (end > kRequestBytesMax) return Malformed("a request over " + FormatBytes(kRequestBytesMax));
    if (input.size() < end) return Result::kIncomplete;
    fields_.emplace_back(size_ + kLengthBytes, length);
    size_ = end;
  }
  if (input.size() < size_ + layout.number_bytes) return Result::kIncomplete;

  request_.op = static_cast<Op>(op);
  request_.number = static_cast<int64_t>(ReadNumber(input.substr(size_, layout.number_bytes)));
  request_.keys.clear();
  request_.values.clear();
  for (size_t i = 0; const auto& [offset, length] : fields_) {
    (i++ % layout.fields == 0 ? request_.keys : request_.values)
        .push_back(input.substr(offset, length));
  }
  size_ += layout.number_bytes;
  under_way_ = false;
  return Result::kComplete;
}

Parser::Result Parser::Malformed(std::string fault) {
  fault_ = std::move(fault);
  return Result::kMalformed;
}

void AppendNumber(std::string& output, int64_t number, size_t bytes) {
  output.append(reinterpret_cast<const char*>(&number), bytes);
}

void AppendField(std::string& output, absl::string_view bytes) {
  AppendNumber(output, static_cast<int64_t>(bytes.size()));
  output.append(bytes.data(), bytes.size());
}

uint64_t ReadNumber(absl::string_view bytes) {
  uint64_t number = 0;
  if (bytes.size() == sizeof number) {
    std::memcpy(&number, bytes.data(), sizeof number);  // One load, where the other is a call.
  } else {
    std::memcpy(&number, bytes.data(), bytes.size());
  }
  return number;
}

}  // namespace muster::core::torch
