#include "check/probes/read_nccl_variables.h"

#include <unistd.h>

#include <set>
#include <string>

#include "absl/strings/match.h"
#include "base/message_text.h"

namespace muster::check {
namespace {

constexpr size_t kTraitBytesMax = 200;

}  // namespace

void ReadNcclVariables(Inventory& inventory) {
  // These variables are meant to differ between nodes, or do no harm if they do.
  const std::set<std::string> ignored = {"NCCL_SOCKET_IFNAME", "NCCL_HOSTID",
                                         "NCCL_DEBUG",         "NCCL_DEBUG_FILE",
                                         "NCCL_DEBUG_SUBSYS",  "NCCL_COMM_BLOCKING"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const absl::string_view variable = *entry;
    const std::string name = Printable(variable.substr(0, variable.find('=')));
    if ((!absl::StartsWith(name, "NCCL_") && name != "FI_PROVIDER") || ignored.contains(name))
      continue;
    const absl::string_view value = variable.substr(variable.find('=') + 1, kTraitBytesMax);
    (*inventory.mutable_nccl_variables())[name] = Printable(value);
    (*inventory.mutable_node()->mutable_traits())[name] = Quoted(value);
  }
}

}  // namespace muster::check
