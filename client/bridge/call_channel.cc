#include "client/bridge/call_channel.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/messages.h"
#include "proto/validate.h"

namespace muster::bridge {
namespace {

// Small items are read and written together, in pieces of this size.
constexpr size_t kPieceBytes = size_t{64} << 10;
// Data beyond this size is sent only once the bridge has accepted its sizes. _bridge.py has the
// same number.
constexpr size_t kUnannouncedBytesMax = size_t{64} << 10;

absl::Status ChannelClosed() { return absl::CancelledError("cancelled"); }

}  // namespace

bool CallChannel::ReadMore() {
  std::array<char, kPieceBytes> piece;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ssize_t got = read(fd_, piece.data(), piece.size());
  if (got <= 0) return false;
  buffer_.erase(0, std::exchange(used_, 0));
  buffer_.append(piece.data(), static_cast<size_t>(got));
  return true;
}

std::optional<std::string> CallChannel::ReadLine() {
  std::string line;
  while (true) {
    const size_t end = std::min(buffer_.find('\n', used_), buffer_.size());
    line.append(buffer_, used_, end - used_);
    used_ = std::min(end + 1, buffer_.size());
    if (end < buffer_.size()) break;
    if (!ReadMore()) return std::nullopt;
  }
  memory_used_ += line.size();
  return line;
}

bool CallChannel::Read(size_t bytes, std::string& item) {
  while (bytes < kPieceBytes && buffer_.size() - used_ < bytes) {
    if (!ReadMore()) return false;
  }
  item.assign(buffer_, used_, bytes);
  size_t filled = item.size();
  used_ += filled;
  item.resize(bytes);
  while (filled < bytes) {
    const ssize_t got = read(fd_, &item[filled], bytes - filled);
    if (got <= 0) return false;
    filled += static_cast<size_t>(got);
  }
  return true;
}

absl::Status CallChannel::CheckSizes(size_t total) const {
  for (const Field& field : fields_) {
    if (field.name == "prefix" || field.name == "expected") continue;
    for (size_t i = 0; i < field.sizes.size(); ++i) {
      const bool is_key = field.name == "entries" ? i % 2 == 0 : field.name.starts_with("key");
      MUSTER_RETURN_IF_ERROR((is_key ? ValidateKeySize : ValidateValueSize)(field.sizes[i]));
    }
  }
  return ValidateRequestSize(total);
}

absl::Status CallChannel::ReadData() {
  fields_.clear();
  const std::optional<std::string> line = ReadLine();
  if (!line) return ChannelClosed();
  size_t total = 0;
  for (const absl::string_view word : absl::StrSplit(*line, ' ', absl::SkipEmpty())) {
    if (size_t size = 0; !fields_.empty() && absl::SimpleAtoi(word, &size)) {
      fields_.back().sizes.push_back(size);
      total += size;
      memory_used_ += sizeof(std::string);
    } else {
      fields_.push_back({std::string(word)});
    }
  }
  if (total > kUnannouncedBytesMax) {
    if (absl::Status fits = CheckSizes(total); !fits.ok()) {
      fields_.clear();
      return fits;
    }
    Send({});
  }
  memory_used_ += total;
  for (Field& field : fields_) {
    for (const size_t size : field.sizes) {
      if (!Read(size, field.items.emplace_back())) return ChannelClosed();
    }
  }
  return absl::OkStatus();
}

absl::Status CallChannel::MoveDataInto(v1::Request& request) {
  using google::protobuf::FieldDescriptor;
  for (Field& field : std::exchange(fields_, {})) {
    if (request.has_set() && field.name == "entries") {
      for (size_t i = 0; i + 1 < field.items.size(); i += 2) {
        v1::Entry& entry = *request.mutable_set()->add_entries();
        entry.set_key(std::move(field.items[i]));
        entry.set_value(std::move(field.items[i + 1]));
      }
      continue;
    }
    const FieldDescriptor* op = v1::Request::descriptor()->FindFieldByNumber(request.op_case());
    const auto* type = op != nullptr ? op->message_type() : nullptr;
    const FieldDescriptor* target = type != nullptr ? type->FindFieldByName(field.name) : nullptr;
    if (target == nullptr || target->type() != FieldDescriptor::TYPE_BYTES) {
      return UsageError(absl::StrCat(Quoted(field.name), " has the wrong type"));
    }
    auto* operation = v1::Request::GetReflection()->MutableMessage(&request, op);
    for (std::string& item : field.items) {
      if (target->is_repeated()) {
        operation->GetReflection()->AddString(operation, target, std::move(item));
      } else {
        operation->GetReflection()->SetString(operation, target, std::move(item));
      }
    }
  }
  return absl::OkStatus();
}

void CallChannel::Send(v1::Reply reply) {
  google::protobuf::RepeatedPtrField<std::string> values;
  values.Swap(reply.mutable_values());
  std::string piece = ToJson(reply) + "\n";
  for (const std::string& value : values) absl::StrAppend(&piece, value.size(), " ");
  piece += '\n';
  memory_used_ += piece.size();
  for (const std::string& value : values) {
    memory_used_ += sizeof(std::string) + value.size();
    if (piece.size() + value.size() <= kPieceBytes) {
      piece += value;
    } else if (!WriteAll(fd_, std::exchange(piece, "")) || !WriteAll(fd_, value)) {
      return;
    }
  }
  WriteAll(fd_, piece);
}

}  // namespace muster::bridge
