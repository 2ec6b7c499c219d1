#include "watch/stragglers.h"

#include <algorithm>
#include <cmath>

namespace muster::watch {
namespace {

constexpr uint32_t kPollsPerPeriod = 40;
constexpr uint32_t kMovesPerPeriod = 10;
// A straggler waits at least this many percentage points less than a typical rank, in each period.
constexpr double kDifferenceMin = 25;
constexpr size_t kStragglersMax = 8;

// Returns the upper median, so that of two ranks the one that waits more counts as typical.
uint32_t Typical(std::vector<uint32_t> shares) {
  const auto middle = shares.begin() + std::ssize(shares) / 2;
  std::ranges::nth_element(shares, middle);
  return *middle;
}

// Returns how far below `typical` the lowest of `count` equal ranks could fall by chance, with a
// margin. The lowest of n samples lies about sqrt(2 ln n) standard deviations below their mean.
double ChanceDifference(double typical, size_t count) {
  const double share = std::clamp(typical, 10.0, 90.0);
  const double deviation = std::sqrt(share * (100 - share) / (2 * kPollsPerPeriod));
  return deviation * (4 + std::sqrt(2 * std::log(static_cast<double>(count))));
}

}  // namespace

void WaitingMeter::AddPoll(bool is_waiting, bool has_moved) {
  ++polls_;
  waits_ += is_waiting ? 1 : 0;
  moves_ += has_moved ? 1 : 0;
  if (polls_ < kPollsPerPeriod || moves_ < kMovesPerPeriod) return;
  before_ = std::exchange(latest_, static_cast<uint32_t>(uint64_t{100} * waits_ / polls_));
  polls_ = waits_ = moves_ = 0;
}

std::optional<WaitingShares> WaitingMeter::shares() const {
  if (!before_) return std::nullopt;
  return WaitingShares{*latest_, *before_};
}

std::vector<v1::Straggler> FindStragglers(const std::vector<std::optional<WaitingShares>>& shares) {
  std::vector<uint32_t> latest;
  std::vector<uint32_t> before;
  for (const std::optional<WaitingShares>& each : shares) {
    if (!each) continue;
    latest.push_back(each->latest);
    before.push_back(each->before);
  }
  if (latest.size() < 2) return {};
  const size_t count = latest.size();
  const WaitingShares typical = {Typical(std::move(latest)), Typical(std::move(before))};
  const double typical_mean = (typical.latest + typical.before) / 2.0;
  const double limit = typical_mean - ChanceDifference(typical_mean, count);

  std::vector<v1::Straggler> stragglers;
  for (uint32_t rank = 0; rank < shares.size(); ++rank) {
    const std::optional<WaitingShares>& own = shares[rank];
    if (!own || own->latest + kDifferenceMin > typical.latest ||
        own->before + kDifferenceMin > typical.before ||
        (own->latest + own->before) / 2.0 > limit) {
      continue;
    }
    v1::Straggler& straggler = stragglers.emplace_back();
    straggler.set_rank(rank);
    straggler.set_waiting_percent((own->latest + own->before) / 2);
    straggler.set_typical_waiting_percent((typical.latest + typical.before) / 2);
  }
  std::ranges::stable_sort(stragglers, {}, &v1::Straggler::waiting_percent);
  stragglers.resize(std::min(stragglers.size(), kStragglersMax));
  return stragglers;
}

}  // namespace muster::watch
