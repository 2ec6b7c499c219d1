#include "check/plan/rated_bandwidth.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/network_interfaces.h"
#include "check/common/network_predicates.h"

namespace muster::check {
namespace {

// Above these rates, in 10^9 bytes a second, the CPUs limit the speed rather than the links.
constexpr double kSocketRatingMax = 1.25;
constexpr double kThroughCpuRatingMax = 4;

// Returns a generous estimate of the time that an all-reduce takes apart from moving its bytes.
double LatencySeconds(uint32_t ranks) { return std::max(100e-6, ranks * 15e-6); }

// Returns the speed of the slowest interface that NCCL uses. NCCL assumes 10 Gb/s for an interface
// that reports no speed, so its own plan cannot be trusted for sockets.
double RatedBusbwOfSockets(const Node& node, const Transport& transport) {
  double slowest = kSocketRatingMax;
  for (const Transport::Adapter& adapter : transport.adapters()) {
    const auto interface =
        std::find_if(node.interfaces().begin(), node.interfaces().end(),
                     [&adapter](const Interface& i) { return i.name() == adapter.name(); });
    slowest = std::min(slowest, interface == node.interfaces().end() ? 0 : interface->speed());
  }
  return transport.adapters().empty() ? 0 : slowest;
}

// Returns the sum of the rates of the fastest adapters, one for each worker.
double RatedBusbwOfAdapters(const Node& node, const Transport& transport) {
  std::vector<double> rates;
  for (const auto& [adapter, rate] : transport.adapter_rates()) rates.push_back(rate);
  std::sort(rates.rbegin(), rates.rend());
  rates.resize(std::min<size_t>(rates.size(), node.workers()));
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

// A server with an NVSwitch is built for GPUDirect RDMA. If that is off, NCCL plans for the slower
// route through host memory, so using its plan as the rating would hide the fault.
bool LacksIntendedGpudirect(const Node& node, const Transport& transport) {
  return !node.gpus().empty() && node.gpus(0).nvswitch() && !SupportsGpudirect(transport);
}

}  // namespace

double RatedBusbw(const Node& node, const Transport& transport) {
  double rating = transport.planned_busbw();
  if (transport.used_network() && IsOnSockets(transport)) {
    rating = std::min(rating, RatedBusbwOfSockets(node, transport));
  } else if (transport.used_network() && LacksIntendedGpudirect(node, transport)) {
    rating = std::max(rating, RatedBusbwOfAdapters(node, transport));
  }
  if (transport.through_cpu() && node.workers() > 1)
    rating = std::min(rating, kThroughCpuRatingMax);
  return rating;
}

bool IsBandwidthBound(double bytes, uint32_t ranks, double busbw) {
  return busbw > 0 && bytes / (busbw * 1e9) >= LatencySeconds(ranks);
}

bool TooLongForLatency(double seconds, uint32_t ranks) {
  return seconds >= std::max(0.1, 40 * LatencySeconds(ranks));
}

}  // namespace muster::check
