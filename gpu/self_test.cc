#include "gpu/self_test.h"

#include <algorithm>
#include <vector>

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

uint32_t Mix(uint64_t x) {
  x = (x ^ (x >> 31U)) * 0x9e3779b97f4a7c15U;
  x = (x ^ (x >> 29U)) * 0xbf58476d1ce4e5b9U;
  return static_cast<uint32_t>(x >> 32U);
}

// Element i of rank r's input is scale(i) * weight(r) + offset(i). That differs by rank and by
// position, and its sum over ranks takes one step to predict however many there are.
class Pattern {
 public:
  Pattern(uint64_t seed, uint32_t world_size) : seed_(seed << 34U), world_size_(world_size) {
    for (uint32_t rank = 0; rank < world_size; ++rank) total_weight_ += Weight(rank);
  }

  uint32_t Input(size_t rank, size_t i) const { return Scale(i) * Weight(rank) + Offset(i); }
  uint32_t Sum(size_t i) const { return Scale(i) * total_weight_ + Offset(i) * world_size_; }

 private:
  uint32_t Weight(size_t rank) const { return Mix(~seed_ - rank); }
  uint32_t Scale(size_t i) const { return Mix(seed_ + 2 * i + 1) | 1U; }
  uint32_t Offset(size_t i) const { return Mix(seed_ + 2 * i + 2); }

  uint64_t seed_;
  uint32_t world_size_;
  uint32_t total_weight_ = 0;
};

class SelfTest {
 public:
  SelfTest(Vigil& vigil, Backend& backend, const SelfTestOptions& options,
           const SelfTestObserver& observer, const Membership& me)
      : vigil_(vigil),
        backend_(backend),
        options_(options),
        observer_(observer),
        rank_(static_cast<size_t>(me.rank)),
        world_size_(static_cast<size_t>(me.world_size)) {
    Resize(options.bytes);
  }

  absl::Status Run() {
    MUSTER_RETURN_IF_ERROR(Phase("prepare", [this] { return backend_.Prepare(count_); }));
    MUSTER_RETURN_IF_ERROR(Phase("swap ids", [this] { return backend_.SwapIds(); }));
    MUSTER_RETURN_IF_ERROR(Phase("init", [this] { return backend_.Init(); }));
    // NCCL connects peers only now, so a good init does not yet prove the data path.
    MUSTER_RETURN_IF_ERROR(
        Phase("first collective", [this] { return Verify(Collective::kAllReduce); }));
    for (const Collective collective : {Collective::kAllReduce, Collective::kAllGather,
                                        Collective::kReduceScatter, Collective::kBroadcast}) {
      observer_.began(std::string(NameOf(collective)));
      MUSTER_RETURN_IF_ERROR(Verify(collective));
      MUSTER_RETURN_IF_ERROR(Time(collective, std::string(NameOf(collective))));
      if (options_.all_reduce_only) break;
    }
    for (const uint64_t bytes : options_.sweep) {
      observer_.began("sweep");
      Resize(bytes);
      MUSTER_RETURN_IF_ERROR(Verify(Collective::kAllReduce));
      MUSTER_RETURN_IF_ERROR(Time(Collective::kAllReduce, "sweep"));
    }
    // Nobody tears down while a peer may still be receiving from it.
    return vigil_.client().Barrier("self-test/done", {vigil_.remaining()});
  }

 private:
  void Resize(uint64_t bytes) {
    share_ = std::max<size_t>(bytes / sizeof(uint32_t) / world_size_, 1);
    count_ = share_ * world_size_;
  }

  absl::Status Phase(const std::string& name, const std::function<absl::Status()>& work) {
    observer_.began(name);
    const absl::Time start = Now();
    MUSTER_RETURN_IF_ERROR(work());
    observer_.measured({name, absl::ToDoubleSeconds(Now() - start)});
    return absl::OkStatus();
  }

  uint32_t Expected(Collective collective, const Pattern& pattern, size_t i) const {
    switch (collective) {
      case Collective::kAllReduce:
        return pattern.Sum(i);
      case Collective::kAllGather:
        return pattern.Input(i / share_, i % share_);
      case Collective::kReduceScatter:
        return pattern.Sum(rank_ * share_ + i);
      default:
        return pattern.Input(0, i);
    }
  }

  absl::Status Verify(Collective collective) {
    const Pattern pattern(uint64_t{options_.seed} + ++verifications_,
                          static_cast<uint32_t>(world_size_));
    std::vector<uint32_t> input(collective == Collective::kAllGather ? share_ : count_);
    std::vector<uint32_t> output(collective == Collective::kReduceScatter ? share_ : count_);
    for (size_t i = 0; i < input.size(); ++i) input[i] = pattern.Input(rank_, i);
    // So that an element which is never written is always wrong.
    for (size_t i = 0; i < output.size(); ++i) output[i] = ~Expected(collective, pattern, i);

    MUSTER_RETURN_IF_ERROR(backend_.Upload(input, output));
    MUSTER_RETURN_IF_ERROR(backend_.Run(collective, count_, 1));
    MUSTER_RETURN_IF_ERROR(backend_.Download(output));

    size_t wrong = 0;
    size_t first = 0;
    for (size_t i = 0; i < output.size(); ++i) {
      if (output[i] != Expected(collective, pattern, i) && wrong++ == 0) first = i;
    }
    if (wrong == 0) return absl::OkStatus();
    return Failure(absl::StrCat(NameOf(collective), " gave wrong data in ", wrong, " of ",
                                output.size(), " elements"))
        .Note(absl::StrFormat("element %d is 0x%08x, and should be 0x%08x", first, output[first],
                              Expected(collective, pattern, first)))
        .Hint("do not train here: a GPU, its memory or a link corrupts data");
  }

  absl::StatusOr<absl::Duration> BestOf(int timings, Collective collective) {
    absl::Duration best = absl::InfiniteDuration();
    for (int i = 0; i < timings; ++i) {
      const absl::Time start = Now();
      MUSTER_RETURN_IF_ERROR(backend_.Run(collective, count_, options_.iterations));
      best = std::min(best, Now() - start);
    }
    return best;
  }

  // As many as rank 0, whose timings take `each`, fits into a thorough test.
  absl::StatusOr<int> AgreeOnTimings(absl::Duration each) {
    const int64_t mine = std::min<int64_t>(kThoroughTime / each, kThoroughTimingsMax);
    MUSTER_ASSIGN_OR_RETURN(
        const std::string agreed,
        vigil_.client().Broadcast("self-test/timings", absl::StrCat(mine), {vigil_.remaining()}));
    int timings = 0;
    if (!absl::SimpleAtoi(agreed, &timings)) return Failure("rank 0 sent a malformed count");
    return timings;
  }

  absl::Status Time(Collective collective, const std::string& name) {
    MUSTER_RETURN_IF_ERROR(vigil_.client().Barrier("self-test/line-up", {vigil_.remaining()}));
    // The store releases ranks one after another; an untimed run lines them up closely.
    MUSTER_RETURN_IF_ERROR(backend_.Run(collective, count_, 1));
    MUSTER_ASSIGN_OR_RETURN(absl::Duration best,
                            BestOf(options_.all_reduce_only ? kComparisonTimings : 1, collective));
    if (options_.thorough) {
      MUSTER_ASSIGN_OR_RETURN(const int timings, AgreeOnTimings(best));
      MUSTER_ASSIGN_OR_RETURN(const absl::Duration later, BestOf(timings, collective));
      best = std::min(best, later);
    }
    const double seconds = absl::ToDoubleSeconds(best) / options_.iterations;

    const auto ranks = static_cast<double>(world_size_);
    double bus_factor = (ranks - 1) / ranks;
    if (collective == Collective::kAllReduce) bus_factor *= 2;
    if (collective == Collective::kBroadcast && world_size_ > 1) bus_factor = 1;
    observer_.measured({name, seconds, count_ * sizeof(uint32_t), bus_factor});
    return absl::OkStatus();
  }

  Vigil& vigil_;
  Backend& backend_;
  const SelfTestOptions& options_;
  const SelfTestObserver& observer_;
  const size_t rank_;
  const size_t world_size_;
  // Elements per rank, and in all.
  size_t share_ = 0;
  size_t count_ = 0;
  uint64_t verifications_ = 0;
};

}  // namespace

absl::string_view NameOf(Collective collective) {
  switch (collective) {
    case Collective::kAllReduce:
      return "all-reduce";
    case Collective::kAllGather:
      return "all-gather";
    case Collective::kReduceScatter:
      return "reduce-scatter";
    default:
      return "broadcast";
  }
}

absl::Status RunSelfTest(Vigil& vigil, Backend& backend, const SelfTestOptions& options,
                         const SelfTestObserver& observer) {
  const std::optional<Membership> me = vigil.client().membership();
  if (!me) return UsageError("the self-test needs a client that has joined");
  return SelfTest(vigil, backend, options, observer, *me).Run();
}

}  // namespace muster::gpu
