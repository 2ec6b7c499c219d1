#include "launcher/process/kept_output.h"

#include <algorithm>

namespace muster::launcher {

void OutputBuffer::Append(absl::string_view bytes) {
  const std::lock_guard lock(mutex_);
  total_ += bytes.size();
  // Erasing moves all the rest, so that is done only once for every half of the capacity.
  if (bytes_.size() > capacity_ + capacity_ / 2) bytes_.erase(0, bytes_.size() - capacity_);
  bytes_.append(bytes.data(), bytes.size());
}

void OutputBuffer::BeginStream() {
  const std::lock_guard lock(mutex_);
  ++begun_streams_;
}

void OutputBuffer::EndStream() {
  const std::lock_guard lock(mutex_);
  ++ended_streams_;
}

void OutputBuffer::Shrink(size_t capacity) {
  const std::lock_guard lock(mutex_);
  capacity_ = capacity;
  bytes_.erase(0, bytes_.size() - std::min(bytes_.size(), capacity));
  bytes_.shrink_to_fit();
}

v1::WorkerOutput OutputBuffer::Read(uint64_t offset) const {
  const std::lock_guard lock(mutex_);
  const uint64_t count =
      std::min<uint64_t>({total_ - std::min(offset, total_), bytes_.size(), capacity_});
  v1::WorkerOutput output;
  output.set_offset(total_ - count);
  output.set_data(bytes_.substr(bytes_.size() - count));
  output.set_is_complete(begun_streams_ > 0 && ended_streams_ == begun_streams_);
  return output;
}

std::vector<std::shared_ptr<OutputBuffer>> KeptOutput::AddAttempt(
    uint64_t number, const v1::NodeReport::Place& place) {
  const std::lock_guard lock(mutex_);
  if (attempts_.size() == kKeptOutputAttemptsMax) attempts_.pop_back();
  if (attempts_.size() > 1) {
    for (const auto& buffer : attempts_[1].buffers) buffer->Shrink(kKeptEarlierOutputBytes);
  }
  Attempt& attempt = attempts_.emplace_front(Attempt{number, place.rank(), {}});
  while (attempt.buffers.size() < place.rank_count())
    attempt.buffers.push_back(std::make_shared<OutputBuffer>());
  return attempt.buffers;
}

v1::WorkerOutput KeptOutput::Read(const v1::LogsRequest& request) const {
  const std::lock_guard lock(mutex_);
  for (const Attempt& attempt : attempts_) {
    const uint32_t local_rank = request.rank() - attempt.first_rank;
    if (attempt.number == request.attempt() && local_rank < attempt.buffers.size())
      return attempt.buffers[local_rank]->Read(request.offset());
  }
  return {};
}

}  // namespace muster::launcher
