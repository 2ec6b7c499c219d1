#include "check/probes/network_interfaces.h"

#include <net/if.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/environment_variables.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "check/common/nccl_name_filter.h"
#include "gpu/software_fault.h"

namespace muster::check {
namespace {

// Returns the interface's speed in 10^9 bytes a second, or zero if that is unknown. A virtual
// interface, such as a container's, reports a made-up speed, so it gets zero too.
double ReadSpeed(const std::string& name) {
  const std::filesystem::path folder = "/sys/class/net/" + name;
  std::error_code ignored;
  double megabits = 0;
  if ((!exists(folder / "device", ignored) && !exists(folder / "bonding", ignored)) ||
      !absl::SimpleAtod(ReadFile(folder / "speed").value_or(""), &megabits)) {
    return 0;
  }
  return std::max(megabits, 0.0) / 8000;
}

std::string NamesOf(const Node& node) {
  std::set<std::string> names;
  for (const Interface& interface : node.interfaces()) names.insert(interface.name());
  return absl::StrJoin(names, ", ");
}

// Appends the interfaces that `node` does not list yet, with IPv4 first and loopback last.
void AddOtherInterfaces(Node& node) {
  std::vector<muster::Interface> all = Interfaces();
  const auto order = [](const muster::Interface& i) {
    return std::pair(!i.ip.is_v4(), if_nametoindex(i.name.c_str()));
  };
  std::stable_sort(all.begin(), all.end(),
                   [&](const auto& a, const auto& b) { return order(a) < order(b); });
  all.push_back({"lo", Ip::Loopback()});
  const std::string known = node.interfaces().empty() ? "" : node.interfaces(0).address();
  for (const auto& [name, ip, link] : all) {
    if (ip.ToString() == known) continue;
    Interface& interface = *node.add_interfaces();
    interface.set_name(Printable(name));
    interface.set_address(ip.ToString());
  }
  for (Interface& interface : *node.mutable_interfaces())
    interface.set_speed(ReadSpeed(interface.name()));
}

// Moves the interface that NCCL's rules would choose to the front.
absl::Status ChooseAsNcclWould(Node& node) {
  auto& all = *node.mutable_interfaces();
  const std::optional<std::string> setting = Env("NCCL_SOCKET_IFNAME");
  for (const std::string& pattern :
       setting ? std::vector{*setting}
               : std::vector<std::string>{"ib", "^docker,lo,virbr", "docker", "lo"}) {
    const auto chosen = std::find_if(all.pointer_begin(), all.pointer_end(), [&](const auto* i) {
      return MatchesNcclList(pattern, i->name());
    });
    if (chosen == all.pointer_end()) continue;
    std::rotate(all.pointer_begin(), chosen, chosen + 1);
    return absl::OkStatus();
  }
  return gpu::SoftwareFault(absl::StrCat("NCCL_SOCKET_IFNAME is ", Quoted(setting.value_or("")),
                                         ", which matches no interface"))
      .Hint("choose among " + NamesOf(node));
}

// Marks the interfaces that GLOO_SOCKET_IFNAME names. gloo accepts only whole names, and needs
// every one of them to exist.
absl::Status MarkGlooInterfaces(Node& node) {
  const std::string setting = Env("GLOO_SOCKET_IFNAME").value_or("");
  // PyTorch ignores a value of one character.
  if (setting.size() < 2) return absl::OkStatus();
  auto& all = *node.mutable_interfaces();
  for (const absl::string_view name : absl::StrSplit(setting, ',', absl::SkipEmpty())) {
    const auto found =
        std::find_if(all.begin(), all.end(), [name](const auto& i) { return i.name() == name; });
    if (found == all.end()) {
      return gpu::SoftwareFault(absl::StrCat("GLOO_SOCKET_IFNAME is ", Quoted(setting), ", but ",
                                             Quoted(name), " is no interface with an address"))
          .Note("unlike NCCL, gloo takes whole names, without `^` or `=`")
          .Hint("choose among " + NamesOf(node));
    }
    found->set_for_gloo(true);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ListInterfaces(Node& node) {
  const bool chosen = !node.interfaces().empty();
  AddOtherInterfaces(node);
  if (!chosen) MUSTER_RETURN_IF_ERROR(ChooseAsNcclWould(node));
  return MarkGlooInterfaces(node);
}

}  // namespace muster::check
