// `simulate FIRST [COUNT]` runs that many seeds. Given one seed alone, it prints all that happens.
#include <iostream>

#include "absl/strings/numbers.h"
#include "tests/server/core/simulator/oracle.h"
#include "tests/server/core/simulator/simulation.h"

int main(int argc, char** argv) {
  constexpr uint64_t kSeedsPerReplay = 50;
  uint64_t first = 0;
  uint64_t count = 1;
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &first) ||
      (argc == 3 && !absl::SimpleAtoi(argv[2], &count))) {
    std::cerr << "usage: simulate FIRST [COUNT]\n";
    return 2;
  }
  muster::sim::Counts counts;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    try {
      const size_t digest = muster::sim::Simulate(seed, counts, argc == 2);
      muster::sim::Counts again;
      muster::sim::Require(
          seed % kSeedsPerReplay != 0 || muster::sim::Simulate(seed, again, false) == digest,
          "a second run of the seed went differently");
    } catch (const std::exception& broken) {
      std::cerr << "seed " << seed << ": " << broken.what() << "\n`simulate " << seed
                << "` replays it\n";
      return 1;
    }
  }
  for (const auto& [what, times] : counts) std::cout << times << "\t" << what << "\n";
  std::cout << count << " seeds passed\n";
  return 0;
}
