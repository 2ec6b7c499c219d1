#include "check/run/tcp_ring_backend.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/time.h"
#include "check/run/ring_connections.h"

namespace muster::check {
namespace {

using gpu::Collective;
using Numbers = std::span<uint32_t>;

class TcpRing final : public gpu::Backend {
 public:
  TcpRing(gpu::Watchdog& watchdog, const std::string& address, const Membership& me)
      : watchdog_(watchdog),
        connections_(watchdog, address),
        rank_(static_cast<size_t>(me.rank)),
        size_(static_cast<size_t>(me.world_size)) {}

  absl::Status Prepare(size_t capacity) override {
    input_.resize(capacity);
    output_.resize(capacity);
    partial_.resize(2 * (capacity / size_));
    return absl::OkStatus();
  }

  absl::Status ExchangeIds() override { return connections_.ExchangeAddresses(); }
  absl::Status Init() override { return size_ > 1 ? connections_.Connect() : absl::OkStatus(); }

  absl::Status Upload(std::span<const uint32_t> input, std::span<const uint32_t> output) override {
    std::copy(input.begin(), input.end(), input_.begin());
    std::copy(output.begin(), output.end(), output_.begin());
    return absl::OkStatus();
  }

  absl::Status Run(Collective collective, size_t count) override {
    chunk_size_ = count / size_;
    doing_ = NameOf(collective);
    return RunOnce(collective);
  }

  absl::StatusOr<absl::Duration> Time(Collective collective, size_t count, int times) override {
    watchdog_.PostponeStorePoll();
    const absl::Time start = Now();
    for (int i = 0; i < times; ++i) MUSTER_RETURN_IF_ERROR(Run(collective, count));
    return Now() - start;
  }

  absl::Status Download(Numbers output) override {
    std::copy_n(output_.begin(), output.size(), output.begin());
    return absl::OkStatus();
  }

  // There is nothing to do: the sockets close when the backend is destroyed.
  absl::Status Close() override { return absl::OkStatus(); }
  void Abort() override {}

 private:
  // A buffer has one chunk for each rank. Returns the chunk of the rank that is `behind` places
  // before this one.
  Numbers Chunk(std::vector<uint32_t>& buffer, size_t behind) const {
    return Numbers(buffer).subspan((rank_ + size_ - behind % size_) % size_ * chunk_size_,
                                   chunk_size_);
  }

  absl::Status Exchange(Numbers out, Numbers in, bool relay = false) {
    return connections_.Exchange(doing_, std::as_bytes(out), std::as_writable_bytes(in), relay);
  }

  absl::Status RunOnce(Collective collective) {
    switch (collective) {
      case Collective::kAllReduce:
        MUSTER_RETURN_IF_ERROR(ReduceScatter(Chunk(output_, 0)));
        return CirculateChunks();
      case Collective::kAllGather:
        std::copy_n(input_.begin(), chunk_size_, Chunk(output_, 0).begin());
        return CirculateChunks();
      case Collective::kReduceScatter:
        return ReduceScatter(Numbers(output_).first(chunk_size_));
      default:
        return Broadcast();
    }
  }

  // Each chunk starts at the rank after its owner, and each rank adds its own input as the chunk
  // travels round the ring.
  absl::Status ReduceScatter(Numbers result) {
    Numbers outgoing = Chunk(input_, 1);
    if (size_ == 1) std::copy(outgoing.begin(), outgoing.end(), result.begin());
    for (size_t step = 1; step < size_; ++step) {
      const Numbers incoming = step + 1 == size_
                                   ? result
                                   : Numbers(partial_).subspan(step % 2 * chunk_size_, chunk_size_);
      MUSTER_RETURN_IF_ERROR(Exchange(outgoing, incoming));
      const Numbers mine = Chunk(input_, step + 1);
      std::transform(incoming.begin(), incoming.end(), mine.begin(), incoming.begin(),
                     std::plus<>());
      outgoing = incoming;
    }
    return absl::OkStatus();
  }

  // Passes each rank's chunk of the output round the ring to all the others.
  absl::Status CirculateChunks() {
    for (size_t step = 0; step + 1 < size_; ++step) {
      MUSTER_RETURN_IF_ERROR(Exchange(Chunk(output_, step), Chunk(output_, step + 1)));
    }
    return absl::OkStatus();
  }

  absl::Status Broadcast() {
    const Numbers all = Numbers(output_).first(chunk_size_ * size_);
    if (rank_ == 0) std::copy_n(input_.begin(), all.size(), all.begin());
    const Numbers out = rank_ + 1 < size_ ? all : Numbers();
    const Numbers in = rank_ > 0 ? all : Numbers();
    return Exchange(out, in, !out.empty() && !in.empty());
  }

  gpu::Watchdog& watchdog_;
  RingConnections connections_;
  const size_t rank_;
  const size_t size_;
  // The number of elements in a chunk, and the name, of the collective that is running.
  size_t chunk_size_ = 0;
  absl::string_view doing_;
  std::vector<uint32_t> input_;
  std::vector<uint32_t> output_;
  // Room for two chunks of partial sums: one being sent, and one being received.
  std::vector<uint32_t> partial_;
};

}  // namespace

std::unique_ptr<gpu::Backend> MakeTcpRing(gpu::Watchdog& watchdog, const std::string& address) {
  return std::make_unique<TcpRing>(watchdog, address,
                                   watchdog.client().membership().value_or(Membership()));
}

}  // namespace muster::check
