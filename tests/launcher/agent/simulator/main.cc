// `simulate_launchers FIRST COUNT` runs that many seeds. `simulate_launchers SEED` replays one and
// prints what happens, and `--trace SEED` adds every message. `--scale NODES` and `--growth NODES`
// measure a large job.
#include <iostream>

#include "absl/strings/numbers.h"
#include "tests/launcher/agent/simulator/random_run.h"
#include "tests/launcher/agent/simulator/scale.h"

int main(int argc, char** argv) {
  constexpr uint64_t kSeedsPerReplay = 51;
  constexpr int kFailuresShownMax = 10;
  std::vector<std::string> words(argv + 1, argv + argc);
  const std::string flag = !words.empty() && words[0].starts_with("--") ? words[0] : "";
  if (!flag.empty()) words.erase(words.begin());
  uint64_t first = 0;
  uint64_t count = 1;
  if (words.empty() || words.size() > (flag.empty() ? 2 : 1) ||
      !absl::SimpleAtoi(words[0], &first) ||
      (words.size() == 2 && !absl::SimpleAtoi(words[1], &count)) ||
      (!flag.empty() && flag != "--trace" && flag != "--scale" && flag != "--growth")) {
    std::cerr << "usage: simulate_launchers FIRST [COUNT] | --trace SEED | --scale NODES | "
                 "--growth NODES\n";
    return 2;
  }
  if (flag == "--scale" || flag == "--growth") {
    const auto measure = flag == "--scale" ? muster::sim::MeasureScale : muster::sim::MeasureGrowth;
    std::cout << measure(static_cast<uint32_t>(first)) << "\n";
    return 0;
  }
  muster::sim::Counts counts;
  int failures = 0;
  for (uint64_t seed = first; seed < first + count && failures < kFailuresShownMax; ++seed) {
    try {
      const uint64_t digest = muster::sim::RunSeed(
          seed, counts, words.size() == 1 ? &std::cout : nullptr, !flag.empty());
      muster::sim::Counts again;
      muster::sim::Require(seed % kSeedsPerReplay != 0 ||
                               muster::sim::RunSeed(seed, again, nullptr, false) == digest,
                           "a second run of the seed went differently");
    } catch (const std::exception& broken) {
      std::cerr << "seed " << seed << ": " << broken.what() << "\n";
      ++failures;
    }
  }
  if (failures > 0) {
    std::cerr << "`simulate_launchers SEED` replays one\n";
    return 1;
  }
  for (const auto& [what, times] : counts) std::cout << times << "\t" << what << "\n";
  std::cout << count << " seeds passed\n";
  return 0;
}
