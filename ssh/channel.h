// Reads and writes the lines of wire_format.h on two descriptors, without ever blocking.
//
// Its owner also owns the descriptors, which must outlive it. Only the loop's thread may call it. A
// callback may call Close(), but must not destroy the channel.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "base/system/event_loop.h"
#include "ssh/wire_format.h"

namespace muster::ssh {

class Channel {
 public:
  using LineHandler = std::function<void(absl::string_view line)>;

  // `on_line` gets what follows the marker in each line that has one. `on_end` is called once, at
  // the end of the input. `output` is -1 if nothing will be sent.
  Channel(EventLoop& loop, int input, int output, LineHandler on_line, EventLoop::Callback on_end);

  void Send(const google::protobuf::MessageLite& message);
  // Sends bytes as they are. Many channels may share them.
  void SendBytes(std::shared_ptr<const std::string> bytes);
  // Handles all the input that has arrived.
  void ReadAvailable();
  // Stops reading and writing. No callback follows.
  void Close();

  bool is_flushed() const { return unsent_.empty(); }
  // Returns how many bytes have been written in all.
  uint64_t written() const { return written_; }

 private:
  // Returns whether there may be more to read.
  bool ReadOnce();
  void Write();

  const int input_;
  const int output_;
  const LineHandler on_line_;
  const EventLoop::Callback on_end_;
  Watch readable_;
  std::optional<Watch> writable_;
  bool is_closed_ = false;
  std::string line_;
  std::deque<std::shared_ptr<const std::string>> unsent_;
  // How much of the first of `unsent_` has been written.
  size_t offset_ = 0;
  uint64_t written_ = 0;
};

}  // namespace muster::ssh
