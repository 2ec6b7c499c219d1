#include "ssh/channel.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace muster::ssh {
namespace {

// A longer line ends the channel. The longest of ours is the report of a check.
constexpr size_t kChannelLineBytesMax = size_t{256} << 20;

}  // namespace

Channel::Channel(EventLoop& loop, int input, int output, LineHandler on_line,
                 EventLoop::Callback on_end)
    : input_(input),
      output_(output),
      on_line_(std::move(on_line)),
      on_end_(std::move(on_end)),
      readable_(loop, input, Watch::For::kReading, [this] { ReadOnce(); }) {
  fcntl(input, F_SETFL, O_NONBLOCK);
  if (output < 0) return;
  fcntl(output, F_SETFL, O_NONBLOCK);
  writable_.emplace(loop, output, Watch::For::kWriting, [this] { Write(); });
}

void Channel::Send(const google::protobuf::MessageLite& message) {
  SendBytes(std::make_shared<const std::string>(EncodeMessage(message)));
}

void Channel::SendBytes(std::shared_ptr<const std::string> bytes) {
  if (is_closed_) return;
  unsent_.push_back(std::move(bytes));
  Write();
}

void Channel::ReadAvailable() {
  while (ReadOnce()) {
  }
}

void Channel::Close() {
  is_closed_ = true;
  unsent_.clear();
  readable_.SetEnabled(false);
  if (writable_) writable_->SetEnabled(false);
}

bool Channel::ReadOnce() {
  if (is_closed_) return false;
  std::array<char, 65536> buffer{};
  const ssize_t got = read(input_, buffer.data(), buffer.size());
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got <= 0 || line_.size() > kChannelLineBytesMax) {
    Close();
    on_end_();
    return false;
  }
  absl::string_view bytes(buffer.data(), static_cast<size_t>(got));
  for (size_t end = 0; !is_closed_ && (end = bytes.find('\n')) != absl::string_view::npos;) {
    absl::StrAppend(&line_, bytes.substr(0, end));
    bytes.remove_prefix(end + 1);
    const std::string line = std::exchange(line_, "");
    if (absl::StartsWith(line, kMarker)) on_line_(absl::string_view(line).substr(kMarker.size()));
  }
  absl::StrAppend(&line_, bytes);
  return true;
}

void Channel::Write() {
  while (!unsent_.empty()) {
    const std::string& bytes = *unsent_.front();
    const ssize_t put = write(output_, bytes.data() + offset_, bytes.size() - offset_);
    if (put < 0 && (errno == EAGAIN || errno == EINTR)) break;
    // If the other end has gone, the end of the input follows.
    if (put > 0) written_ += static_cast<size_t>(put);
    offset_ = put < 0 ? bytes.size() : offset_ + static_cast<size_t>(put);
    if (offset_ < bytes.size()) continue;
    unsent_.pop_front();
    offset_ = 0;
  }
  writable_->SetEnabled(!unsent_.empty());
}

}  // namespace muster::ssh
