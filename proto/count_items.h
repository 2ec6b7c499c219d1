// Counts the items in an encoded request without decoding it. An item of two bytes takes up to a
// hundred times that once it is decoded, so the limit on a request's size does not bound its
// memory. The function is pure, and allocates nothing for the items.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstddef>

#include "absl/status/status.h"

namespace muster {

struct ItemCheck {
  // Fails with kResourceExhausted if there are too many items, and with kInvalidArgument if the
  // bytes are not a message.
  absl::Status status;
  // After a failure, the size of the fields that come before the one at fault.
  int sound_bytes = 0;
};

// Reads the `bytes` bytes of a message of that type from `input`. It stops at the first item that
// is beyond a limit, so its time is bounded too.
ItemCheck CheckItemCounts(google::protobuf::io::ZeroCopyInputStream& input, int bytes,
                          const google::protobuf::Descriptor& type);

}  // namespace muster
