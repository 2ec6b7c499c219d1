#include "check/plan/compare_error_counters.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace muster::check {
namespace {

Probe CompareOne(const Counters& before, const Counters& after) {
  Probe probe;
  probe.set_name(before.name());
  if (before.has_gpu()) probe.set_gpu(before.gpu());
  if (!before.skipped().empty() || !after.skipped().empty()) {
    probe.set_result(Probe::SKIPPED);
    probe.set_detail(before.skipped().empty() ? after.skipped() : before.skipped());
    return probe;
  }
  const bool xids = before.xids();
  std::map<std::string, uint64_t> old_values;
  for (const auto& counter : before.counters()) old_values[counter.name()] = counter.value();
  std::vector<std::string> changes;
  probe.set_result(Probe::PASSED);
  for (const auto& counter : after.counters()) {
    // An Xid has no counter until it first occurs. Any other counter needs a first reading to be
    // compared with.
    if (!xids && !old_values.contains(counter.name())) continue;
    const uint64_t old_value = old_values[counter.name()];
    if (counter.value() > old_value) {
      changes.push_back(
          xids ? counter.name() + " during the check"
               : absl::StrCat(counter.name(), " rose by ", counter.value() - old_value));
      probe.set_result(std::max(probe.result(), counter.fatal() ? Probe::FAILED : Probe::WARNING));
    } else if (xids && counter.fatal()) {
      changes.push_back(counter.name() + " before the check");
      probe.set_result(std::max(probe.result(), Probe::WARNING));
    }
  }
  probe.set_detail(changes.empty() ? "none is new" : absl::StrJoin(changes, ", "));
  if (changes.empty()) return probe;
  probe.set_hint(before.has_gpu() ? "look at `dmesg | grep Xid`, and reset or replace the GPU"
                                  : "check the cable and the switch port");
  return probe;
}

}  // namespace

DeepResults CompareCounters(const std::vector<Counters>& before,
                            const std::vector<Counters>& after) {
  DeepResults results;
  for (const Counters& first : before) {
    const auto second = std::find_if(after.begin(), after.end(), [&first](const Counters& other) {
      return other.name() == first.name() && other.gpu() == first.gpu();
    });
    Probe& probe = *results.add_results()->mutable_probe() =
        CompareOne(first, second == after.end() ? first : *second);
    if (second == after.end() && first.skipped().empty()) {
      probe.set_result(Probe::FAILED);
      probe.set_detail("the counters could be read before the tests, but not after");
      probe.set_hint("look at `nvidia-smi` and at `dmesg | grep Xid` on this host");
    }
  }
  return results;
}

}  // namespace muster::check
