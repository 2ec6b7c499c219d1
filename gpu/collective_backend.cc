#include "gpu/collective_backend.h"

namespace muster::gpu {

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

}  // namespace muster::gpu
