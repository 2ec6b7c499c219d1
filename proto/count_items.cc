#include "proto/count_items.h"

#include <google/protobuf/io/coded_stream.h>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"

namespace muster {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// The items of all of a request's lists: one for each rank of the largest job, and some to spare.
constexpr size_t kListItemsMax = kWorldSizeMax + (size_t{1} << 16);
// A map's entries cost more than a list's, and all the text of a map fits in kTextBytesMax.
constexpr size_t kMapEntriesMax = 2 * kTextBytesMax;
// A field that is not a list may be sent any number of times too, which costs time.
constexpr size_t kFieldsMax = 4 * kListItemsMax;

// The low three bits of a field's tag. See "Encoding" in Protobuf's manual.
enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

class ItemCounter {
 public:
  ItemCounter(google::protobuf::io::ZeroCopyInputStream& input, int bytes) : input_(&input) {
    input_.PushLimit(bytes);
  }

  ItemCheck Check(const Descriptor& type) {
    while (input_.BytesUntilLimit() > 0) {
      const int start = input_.CurrentPosition();
      if (!ReadField(type)) return {Refusal(), start};
    }
    return {};
  }

 private:
  // This and the next two functions return false if the input is malformed or beyond a limit. The
  // depth of their recursion is bounded, because no message of store.proto contains itself.
  bool ReadField(const Descriptor& type) {
    const uint32_t tag = input_.ReadTag();
    const uint32_t wire_type = tag & 7;
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
    // Protobuf keeps a field that it does not know, or that has the wrong type, in a list.
    if (field != nullptr && !Fits(*field, wire_type)) field = nullptr;
    if (tag == 0 || !Add(field)) return false;
    uint64_t number = 0;
    switch (wire_type) {
      case kVarint:
        return input_.ReadVarint64(&number);
      case kFixed64:
        return input_.Skip(sizeof(uint64_t));
      case kFixed32:
        return input_.Skip(sizeof(uint32_t));
      case kDelimited:
        return input_.ReadVarint64(&number) &&
               number <= static_cast<uint64_t>(input_.BytesUntilLimit()) &&
               ReadDelimited(field, static_cast<int>(number));
      default:
        return false;  // That includes groups, which proto3 does not have.
    }
  }

  bool ReadDelimited(const FieldDescriptor* field, int bytes) {
    if (field == nullptr || field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      return input_.Skip(bytes);
    }
    const auto outer = input_.PushLimit(bytes);
    while (input_.BytesUntilLimit() > 0) {
      const Descriptor* type = field->message_type();
      if (!(type != nullptr ? ReadField(*type) : ReadPacked(*field))) return false;
    }
    input_.PopLimit(outer);
    return true;
  }

  bool ReadPacked(const FieldDescriptor& field) {
    uint64_t number = 0;
    const WireType wire_type = WireTypeOf(field);
    return Add(&field) &&
           (wire_type == kVarint
                ? input_.ReadVarint64(&number)
                : input_.Skip(wire_type == kFixed32 ? sizeof(uint32_t) : sizeof(uint64_t)));
  }

  static WireType WireTypeOf(const FieldDescriptor& field) {
    switch (field.type()) {
      case FieldDescriptor::TYPE_STRING:
      case FieldDescriptor::TYPE_BYTES:
      case FieldDescriptor::TYPE_MESSAGE:
        return kDelimited;
      case FieldDescriptor::TYPE_FIXED32:
      case FieldDescriptor::TYPE_SFIXED32:
      case FieldDescriptor::TYPE_FLOAT:
        return kFixed32;
      case FieldDescriptor::TYPE_FIXED64:
      case FieldDescriptor::TYPE_SFIXED64:
      case FieldDescriptor::TYPE_DOUBLE:
        return kFixed64;
      default:
        return kVarint;
    }
  }

  static bool Fits(const FieldDescriptor& field, uint32_t wire_type) {
    return wire_type == WireTypeOf(field) || (wire_type == kDelimited && field.is_packable());
  }

  // Counts one field, which is null if it is unknown. Returns false if it is one too many.
  bool Add(const FieldDescriptor* field) {
    if (field == nullptr || field->is_repeated()) {
      ++list_items_;
      if (field != nullptr && field->is_map()) ++map_entries_;
      if (field != nullptr && (field->name() == "keys" || field->name() == "entries")) ++keys_;
    }
    return ++fields_ <= kFieldsMax && list_items_ <= kListItemsMax &&
           map_entries_ <= kMapEntriesMax && keys_ <= kKeysPerRequestMax;
  }

  absl::Status Refusal() const {
    const auto too_many = [](absl::string_view what, size_t limit) -> absl::Status {
      return Error(absl::StatusCode::kResourceExhausted,
                   absl::StrCat("the number of ", what, " is over the limit of ", limit));
    };
    if (keys_ > kKeysPerRequestMax) return too_many("keys", kKeysPerRequestMax);
    if (map_entries_ > kMapEntriesMax) return too_many("settings", kMapEntriesMax);
    if (list_items_ > kListItemsMax) return too_many("items in the request's lists", kListItemsMax);
    if (fields_ > kFieldsMax) return too_many("fields in the request", kFieldsMax);
    return UsageError("the request is not a valid message of muster/v1/store.proto");
  }

  google::protobuf::io::CodedInputStream input_;
  size_t fields_ = 0;
  size_t list_items_ = 0;
  size_t map_entries_ = 0;
  size_t keys_ = 0;
};

}  // namespace

ItemCheck CheckItemCounts(google::protobuf::io::ZeroCopyInputStream& input, int bytes,
                          const Descriptor& type) {
  return ItemCounter(input, bytes).Check(type);
}

}  // namespace muster
