#include "gpu/collective_self_test.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/error.h"
#include "base/time.h"

namespace muster::gpu {
namespace {

constexpr int kComparisonTimings = 3;
constexpr absl::Duration kThoroughTime = absl::Seconds(1);
constexpr int kThoroughTimingsMax = 500;
// A status that has a payload under this name reports wrong data. The payload itself is empty.
constexpr absl::string_view kWrongDataPayload = "muster.gpu.WrongData";

uint32_t Mix(uint64_t x) {
  x = (x ^ (x >> 31U)) * 0x9e3779b97f4a7c15U;
  x = (x ^ (x >> 29U)) * 0xbf58476d1ce4e5b9U;
  return static_cast<uint32_t>(x >> 32U);
}

// Generates the inputs of a verified run, and predicts their sums.
//
// Element i of rank r's input is scale(i) * weight(r) + offset(i). It differs by rank and by
// position, so misplaced data is noticed. Its sum over all ranks is scale(i) * total_weight +
// offset(i) * world_size, which takes one step to compute however many ranks there are.
class Pattern {
 public:
  Pattern(uint64_t seed, uint32_t world_size) : seed_(seed << 34U), world_size_(world_size) {
    for (uint32_t rank = 0; rank < world_size; ++rank) total_weight_ += Weight(rank);
  }

  // These fill `numbers` with the elements from index `first` on: of `rank`'s input, and of the sum
  // of all ranks' inputs.
  void FillInput(size_t rank, size_t first, std::span<uint32_t> numbers) const {
    Fill(Weight(rank), 1, first, numbers);
  }
  void FillSum(size_t first, std::span<uint32_t> numbers) const {
    Fill(total_weight_, world_size_, first, numbers);
  }

 private:
  uint32_t Weight(size_t rank) const { return Mix(~seed_ - rank); }

  void Fill(uint32_t weight, uint32_t offsets, size_t first, std::span<uint32_t> numbers) const {
    for (size_t i = 0; i < numbers.size(); ++i) {
      const uint32_t offset = Mix(seed_ + first + i);
      const uint32_t scale = std::rotl(offset, 16) | 1U;
      numbers[i] = scale * weight + offset * offsets;
    }
  }

  uint64_t seed_;
  uint32_t world_size_;
  uint32_t total_weight_ = 0;
};

class SelfTest {
 public:
  SelfTest(Watchdog& watchdog, Backend& backend, const SelfTestOptions& options,
           const SelfTestObserver& observer, const Membership& me)
      : watchdog_(watchdog),
        backend_(backend),
        options_(options),
        observer_(observer),
        rank_(static_cast<size_t>(me.rank)),
        world_size_(static_cast<size_t>(me.world_size)) {}

  absl::Status Run() {
    const uint64_t bytes = options_.timing.bytes;
    MUSTER_RETURN_IF_ERROR(Phase("prepare", [&] { return backend_.Prepare(CountFor(bytes)); }));
    MUSTER_RETURN_IF_ERROR(Phase("swap ids", [this] { return backend_.ExchangeIds(); }));
    MUSTER_RETURN_IF_ERROR(Phase("init", [this] { return backend_.Init(); }));
    // NCCL connects the ranks only in the first collective, so a successful init does not yet prove
    // that data can move.
    MUSTER_RETURN_IF_ERROR(
        Phase("first collective", [&] { return Verify(Collective::kAllReduce, bytes); }));
    for (const Collective collective : {Collective::kAllReduce, Collective::kAllGather,
                                        Collective::kReduceScatter, Collective::kBroadcast}) {
      const std::string name(NameOf(collective));
      observer_.began(name);
      MUSTER_RETURN_IF_ERROR(collective == Collective::kAllReduce ? SampleSpeed()
                                                                  : Verify(collective, bytes));
      MUSTER_RETURN_IF_ERROR(Time(collective, name, FitTiming(options_.timing, sample_)));
      if (options_.all_reduce_only) break;
    }
    for (const TimingPlan& plan : FitSweep(options_.timing, options_.sweep, sample_)) {
      observer_.began("sweep");
      MUSTER_RETURN_IF_ERROR(Verify(Collective::kAllReduce, plan.bytes));
      MUSTER_RETURN_IF_ERROR(Time(Collective::kAllReduce, "sweep", plan));
    }
    // No rank may tear down while another may still be receiving from it.
    return watchdog_.client().Barrier("self-test/done", {watchdog_.remaining()});
  }

 private:
  // Returns how many elements fit in `bytes`, rounded down so that every rank has an equal share of
  // at least one.
  size_t CountFor(uint64_t bytes) const {
    return std::max<size_t>(bytes / sizeof(uint32_t) / world_size_, 1) * world_size_;
  }

  // Runs `work`, and reports its start and its duration to the observer.
  absl::Status Phase(const std::string& name, const std::function<absl::Status()>& work) {
    observer_.began(name);
    const absl::Time start = Now();
    MUSTER_RETURN_IF_ERROR(work());
    observer_.measured({name, absl::ToDoubleSeconds(Now() - start)});
    return absl::OkStatus();
  }

  // Sets `expected_` to what this rank's output should be.
  void Predict(Collective collective, const Pattern& pattern, size_t share) {
    expected_.resize(collective == Collective::kReduceScatter ? share : share * world_size_);
    switch (collective) {
      case Collective::kAllReduce:
        return pattern.FillSum(0, expected_);
      case Collective::kAllGather:
        for (size_t rank = 0; rank < world_size_; ++rank) {
          pattern.FillInput(rank, 0, std::span(expected_).subspan(rank * share, share));
        }
        return;
      case Collective::kReduceScatter:
        return pattern.FillSum(rank_ * share, expected_);
      default:
        return pattern.FillInput(0, 0, expected_);
    }
  }

  // Runs `collective` once, and compares every element of the output with the prediction.
  absl::Status Verify(Collective collective, uint64_t bytes) {
    const size_t count = CountFor(std::min(bytes, kVerifiedBytesMax));
    const size_t share = count / world_size_;
    const Pattern pattern(uint64_t{options_.seed} + ++verifications_,
                          static_cast<uint32_t>(world_size_));
    input_.resize(collective == Collective::kAllGather ? share : count);
    pattern.FillInput(rank_, 0, input_);
    Predict(collective, pattern, share);
    // Start the output as the complement of the prediction, so that an element which is never
    // written is always wrong.
    output_.resize(expected_.size());
    std::transform(expected_.begin(), expected_.end(), output_.begin(), std::bit_not<>());

    MUSTER_RETURN_IF_ERROR(backend_.Upload(input_, output_));
    MUSTER_RETURN_IF_ERROR(backend_.Run(collective, count));
    MUSTER_RETURN_IF_ERROR(backend_.Download(output_));
    // Wait until all ranks have their output. A rank that reported wrong data sooner would stop the
    // others before they had checked theirs, and would seem to be the only one affected.
    MUSTER_RETURN_IF_ERROR(watchdog_.client().Barrier("self-test/ran", {watchdog_.remaining()}));
    if (output_ == expected_) return absl::OkStatus();

    size_t wrong = 0;
    size_t first = 0;
    for (size_t i = 0; i < output_.size(); ++i) {
      if (output_[i] != expected_[i] && wrong++ == 0) first = i;
    }
    absl::Status failure =
        Failure(absl::StrCat(NameOf(collective), " gave wrong data in ", wrong, " of ",
                             output_.size(), " elements"))
            .Note(absl::StrFormat("element %d is 0x%08x, and should be 0x%08x", first,
                                  output_[first], expected_[first]))
            .Hint("do not train here: a GPU, its memory or a link corrupts data");
    failure.SetPayload(kWrongDataPayload, absl::Cord());
    return failure;
  }

  // Synchronises the ranks, times `runs` runs `timings` times, and returns the shortest time.
  absl::StatusOr<absl::Duration> BestOf(int timings, Collective collective, size_t count,
                                        int runs) {
    MUSTER_RETURN_IF_ERROR(
        watchdog_.client().Barrier("self-test/line-up", {watchdog_.remaining()}));
    // The store releases ranks from a barrier one after another. One run whose time is discarded
    // synchronises them more closely.
    MUSTER_RETURN_IF_ERROR(backend_.Time(collective, count, 1).status());
    absl::Duration best = absl::InfiniteDuration();
    for (int i = 0; i < timings; ++i) {
      MUSTER_ASSIGN_OR_RETURN(const absl::Duration taken, backend_.Time(collective, count, runs));
      best = std::min(best, taken);
    }
    return best;
  }

  // Returns rank 0's `duration` on every rank, so that all ranks make the same plan from it.
  absl::StatusOr<absl::Duration> BroadcastDuration(absl::Duration duration) {
    MUSTER_ASSIGN_OR_RETURN(const std::string agreed,
                            watchdog_.client().Broadcast(
                                "self-test/time", absl::StrCat(absl::ToInt64Nanoseconds(duration)),
                                {watchdog_.remaining()}));
    int64_t nanoseconds = 0;
    if (!absl::SimpleAtoi(agreed, &nanoseconds)) return Failure("rank 0 sent a malformed time");
    return absl::Nanoseconds(std::max<int64_t>(nanoseconds, 1));
  }

  // Times one small all-reduce, from which the sizes and numbers of later runs are chosen.
  absl::Status SampleSpeed() {
    sample_.bytes = std::min(options_.timing.bytes, kVerifiedBytesMax);
    MUSTER_ASSIGN_OR_RETURN(const absl::Duration local_time,
                            BestOf(1, Collective::kAllReduce, CountFor(sample_.bytes), 1));
    MUSTER_ASSIGN_OR_RETURN(sample_.time, BroadcastDuration(local_time));
    return absl::OkStatus();
  }

  // Times `collective` as `plan` says, and reports the measurement as the phase `name`.
  absl::Status Time(Collective collective, const std::string& name, const TimingPlan& plan) {
    const size_t count = CountFor(plan.bytes);
    MUSTER_ASSIGN_OR_RETURN(
        absl::Duration best,
        BestOf(options_.all_reduce_only ? kComparisonTimings : 1, collective, count, plan.runs));
    if (options_.thorough) {
      MUSTER_ASSIGN_OR_RETURN(const absl::Duration each, BroadcastDuration(best));
      const auto timings =
          static_cast<int>(std::min<int64_t>(kThoroughTime / each, kThoroughTimingsMax));
      MUSTER_ASSIGN_OR_RETURN(const absl::Duration later,
                              BestOf(timings, collective, count, plan.runs));
      best = std::min(best, later);
    }
    const double seconds = absl::ToDoubleSeconds(best) / plan.runs;

    const auto ranks = static_cast<double>(world_size_);
    double bus_factor = (ranks - 1) / ranks;
    if (collective == Collective::kAllReduce) bus_factor *= 2;
    if (collective == Collective::kBroadcast && world_size_ > 1) bus_factor = 1;
    observer_.measured({name, seconds, count * sizeof(uint32_t), bus_factor, plan.runs});
    return absl::OkStatus();
  }

  Watchdog& watchdog_;
  Backend& backend_;
  const SelfTestOptions& options_;
  const SelfTestObserver& observer_;
  const size_t rank_;
  const size_t world_size_;
  SpeedSample sample_;
  // The host's buffers for a verified run. They are members so that their memory is allocated once.
  std::vector<uint32_t> input_;
  std::vector<uint32_t> output_;
  std::vector<uint32_t> expected_;
  uint64_t verifications_ = 0;
};

}  // namespace

bool IsWrongData(const absl::Status& failure) {
  return failure.GetPayload(kWrongDataPayload).has_value();
}

absl::Status RunSelfTest(Watchdog& watchdog, Backend& backend, const SelfTestOptions& options,
                         const SelfTestObserver& observer) {
  const std::optional<Membership> me = watchdog.client().membership();
  if (!me) return UsageError("the self-test needs a client that has joined");
  return SelfTest(watchdog, backend, options, observer, *me).Run();
}

}  // namespace muster::gpu
