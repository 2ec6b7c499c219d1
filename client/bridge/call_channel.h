// One socket between the Python client and its bridge, which carries calls and replies in the
// format that python_bridge.h describes. Keys and values go straight between the socket and the
// strings of a Request or a Reply.
//
// The thread that serves the channel owns it. It is not thread-safe.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/v1/store.pb.h"

namespace muster::bridge {

class CallChannel {
 public:
  // The caller keeps `fd` open.
  explicit CallChannel(int fd) : fd_(fd) {}

  // Returns the next line without its line break, or nullopt once the socket has closed.
  std::optional<std::string> ReadLine();
  // Reads the keys and values that follow a call's first line. Fails without reading them if they
  // are beyond a limit, in which case the Python client does not send them.
  absl::Status ReadData();
  // Moves what ReadData() has read into the operation of `request`.
  absl::Status MoveDataInto(v1::Request& request);
  void Send(v1::Reply reply);

  // Returns about how much memory the calls have needed since this was last called.
  size_t TakeMemoryUsed() { return std::exchange(memory_used_, 0); }

 private:
  // A field of the operation, and its items. The items of `entries` are keys and values in turn.
  struct Field {
    std::string name;
    std::vector<size_t> sizes = {};
    std::vector<std::string> items = {};
  };

  absl::Status CheckSizes(size_t total) const;
  // These two return false if the socket closes first.
  bool ReadMore();
  bool Read(size_t bytes, std::string& item);

  const int fd_;
  // What has been received. The bytes before `used_` have been handed on.
  std::string buffer_;
  size_t used_ = 0;
  std::vector<Field> fields_;
  size_t memory_used_ = 0;
};

}  // namespace muster::bridge
