#include "check/tcp_ring.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/time.h"
#include "check/ring_links.h"

namespace muster::check {
namespace {

using gpu::Collective;
using Numbers = std::span<uint32_t>;

class TcpRing final : public gpu::Backend {
 public:
  TcpRing(gpu::Watchdog& watchdog, const std::string& address, const Membership& me)
      : watchdog_(watchdog),
        links_(watchdog, address),
        rank_(static_cast<size_t>(me.rank)),
        size_(static_cast<size_t>(me.world_size)) {}

  absl::Status Prepare(size_t capacity) override {
    input_.resize(capacity);
    output_.resize(capacity);
    partial_.resize(2 * (capacity / size_));
    return absl::OkStatus();
  }

  absl::Status SwapIds() override { return links_.SwapAddresses(); }
  absl::Status Init() override { return size_ > 1 ? links_.Connect() : absl::OkStatus(); }

  absl::Status Upload(std::span<const uint32_t> input, std::span<const uint32_t> output) override {
    std::copy(input.begin(), input.end(), input_.begin());
    std::copy(output.begin(), output.end(), output_.begin());
    return absl::OkStatus();
  }

  absl::Status Run(Collective collective, size_t count) override {
    share_ = count / size_;
    doing_ = NameOf(collective);
    return RunOnce(collective);
  }

  absl::StatusOr<absl::Duration> Time(Collective collective, size_t count, int times) override {
    watchdog_.PostponeQuestion();
    const absl::Time start = Now();
    for (int i = 0; i < times; ++i) MUSTER_RETURN_IF_ERROR(Run(collective, count));
    return Now() - start;
  }

  absl::Status Download(Numbers output) override {
    std::copy_n(output_.begin(), output.size(), output.begin());
    return absl::OkStatus();
  }

  // Its sockets close with it, and nothing else is held.
  absl::Status Close() override { return absl::OkStatus(); }
  void Abort() override {}

 private:
  // The share of the rank that is `behind` places before this one.
  Numbers Share(std::vector<uint32_t>& buffer, size_t behind) const {
    return Numbers(buffer).subspan((rank_ + size_ - behind % size_) % size_ * share_, share_);
  }

  absl::Status Exchange(Numbers out, Numbers in, bool relay = false) {
    return links_.Exchange(doing_, std::as_bytes(out), std::as_writable_bytes(in), relay);
  }

  absl::Status RunOnce(Collective collective) {
    switch (collective) {
      case Collective::kAllReduce:
        MUSTER_RETURN_IF_ERROR(ReduceScatter(Share(output_, 0)));
        return CirculateShares();
      case Collective::kAllGather:
        std::copy_n(input_.begin(), share_, Share(output_, 0).begin());
        return CirculateShares();
      case Collective::kReduceScatter:
        return ReduceScatter(Numbers(output_).first(share_));
      default:
        return Broadcast();
    }
  }

  // Each share starts one rank past its owner, and gains a term at each rank on its way round.
  absl::Status ReduceScatter(Numbers result) {
    Numbers outgoing = Share(input_, 1);
    if (size_ == 1) std::copy(outgoing.begin(), outgoing.end(), result.begin());
    for (size_t step = 1; step < size_; ++step) {
      const Numbers incoming =
          step + 1 == size_ ? result : Numbers(partial_).subspan(step % 2 * share_, share_);
      MUSTER_RETURN_IF_ERROR(Exchange(outgoing, incoming));
      const Numbers mine = Share(input_, step + 1);
      std::transform(incoming.begin(), incoming.end(), mine.begin(), incoming.begin(),
                     std::plus<>());
      outgoing = incoming;
    }
    return absl::OkStatus();
  }

  // Passes each rank's share of the output round to all the others.
  absl::Status CirculateShares() {
    for (size_t step = 0; step + 1 < size_; ++step) {
      MUSTER_RETURN_IF_ERROR(Exchange(Share(output_, step), Share(output_, step + 1)));
    }
    return absl::OkStatus();
  }

  absl::Status Broadcast() {
    const Numbers all = Numbers(output_).first(share_ * size_);
    if (rank_ == 0) std::copy_n(input_.begin(), all.size(), all.begin());
    const Numbers out = rank_ + 1 < size_ ? all : Numbers();
    const Numbers in = rank_ > 0 ? all : Numbers();
    return Exchange(out, in, !out.empty() && !in.empty());
  }

  gpu::Watchdog& watchdog_;
  RingLinks links_;
  const size_t rank_;
  const size_t size_;
  // Of the collective under way.
  size_t share_ = 0;
  absl::string_view doing_;
  std::vector<uint32_t> input_;
  std::vector<uint32_t> output_;
  // Two shares' worth of sums in transit.
  std::vector<uint32_t> partial_;
};

}  // namespace

std::unique_ptr<gpu::Backend> MakeTcpRing(gpu::Watchdog& watchdog, const std::string& address) {
  return std::make_unique<TcpRing>(watchdog, address,
                                   watchdog.client().membership().value_or(Membership()));
}

}  // namespace muster::check
