#include "launcher/preload/preload_plan.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/message_text.h"
#include "launcher/process/run_options.h"

namespace muster::launcher {
namespace {

// A worker's reports are untrusted, and real scripts change a few dozen variables at most.
constexpr size_t kVariablesOfModuleMax = 1024;

}  // namespace

std::set<std::string> FindAssignedVariables(const std::string& source) {
  std::set<std::string> names;
  const std::vector<absl::string_view> parts = absl::StrSplit(source, absl::ByAnyChar("\"'"));
  for (size_t i = 1; i + 1 < parts.size(); ++i) {
    const absl::string_view before = absl::StripTrailingAsciiWhitespace(parts[i - 1]);
    absl::string_view after = parts[i + 1];
    const bool is_subscript = absl::EndsWith(before, "[") && absl::ConsumePrefix(&after, "]");
    after = absl::StripLeadingAsciiWhitespace(after);
    const bool is_assigned = absl::ConsumePrefix(&after, "=") || absl::StartsWith(after, "+=");
    if (((is_subscript && is_assigned && !absl::StartsWith(after, "=")) ||
         absl::EndsWith(before, "setdefault(") || absl::EndsWith(before, "putenv(")) &&
        IsModuleName(parts[i]) && names.size() < kVariablesOfModuleMax) {
      names.emplace(parts[i]);
    }
  }
  return names;
}

void PreloadPlan::FillModule(const std::string& name, const Known& known, preload::Module& module) {
  module.set_name(name);
  module.mutable_variables()->Add(known.variables.begin(), known.variables.end());
  module.mutable_lines()->Add(known.lines.begin(), known.lines.end());
}

PreloadPlan::PreloadPlan(std::vector<std::string> listed, ScriptFacts script,
                         const preload::Memory& memory)
    : learns_(listed.empty()), script_(std::move(script)), wanted_(std::move(listed)) {
  for (const std::string& name : wanted_) known_[name];
  for (const preload::Module& module : memory.modules()) OnImported(module);
  if (memory.script_stamp() == script_.stamp) {
    for (const preload::Refusal& refusal : memory.refusals()) OnRefusal(refusal);
  } else {
    for (auto& [name, known] : known_) known.is_current = false;
  }
}

std::optional<preload::Command::Import> PreloadPlan::TakeImports() {
  preload::Command::Import command;
  for (; given_ < wanted_.size(); ++given_) {
    const std::string& name = wanted_[given_];
    if (refused_.contains(name) || culprits_.contains(name)) continue;
    Known known = known_.at(name);
    if (!known.is_current)
      known.variables.insert(script_.assigned_variables.begin(), script_.assigned_variables.end());
    FillModule(name, known, *command.add_modules());
  }
  if (command.modules().empty()) return std::nullopt;
  for (preload::Refusal& ban : Bans()) *command.add_bans() = std::move(ban);
  command.set_allows_users_code(!learns_);
  return command;
}

void PreloadPlan::OnImported(const preload::Module& module) {
  if (!known_.contains(module.name())) {
    if (!learns_ || !IsModuleName(module.name()) || wanted_.size() == kPreloadedModulesMax) return;
    wanted_.push_back(module.name());
  }
  Known& known = known_[module.name()];
  if (!std::exchange(known.is_current, true)) known.variables.clear();
  known.lines.assign(module.lines().begin(), module.lines().end());
  for (const std::string& name : module.variables()) {
    if (known.variables.size() < kVariablesOfModuleMax) known.variables.insert(name);
  }
}

bool PreloadPlan::OnRefusal(const preload::Refusal& refusal) {
  if (refusals_.size() == 2 * kPreloadedModulesMax) return false;
  const auto known = known_.find(refusal.module());
  const bool is_guess =
      !refusal.variable().empty() && known != known_.end() && !known->second.is_current;
  const bool is_new =
      culprits_.emplace(refusal.culprit(), !is_guess && !refusal.file().empty()).second;
  if (refused_.insert(refusal.module()).second || is_new) refusals_.push_back(refusal);
  return is_new;
}

std::vector<preload::Refusal> PreloadPlan::Bans() const {
  std::vector<preload::Refusal> bans;
  std::set<std::string> culprits;
  for (const preload::Refusal& refusal : refusals_) {
    if (culprits.insert(refusal.culprit()).second) bans.push_back(refusal);
  }
  return bans;
}

std::optional<std::string> PreloadPlan::TakeLine(const preload::Refusal& refusal) {
  const std::string package = refusal.culprit().substr(0, refusal.culprit().find('.'));
  if (!told_.emplace(package, refusal.reason()).second) return std::nullopt;
  return DescribeRefusal(refusal);
}

void PreloadPlan::Describe(preload::Command::Fork& fork) const {
  fork.set_learns(learns_);
  for (const auto& [name, known] : known_) {
    fork.add_wanted(name);
    if (known.is_current) FillModule(name, known, *fork.add_known());
  }
}

preload::Memory PreloadPlan::Remember() const {
  preload::Memory memory;
  // A script that imported nothing has probably failed to compile, so the old list is kept.
  const bool has_run =
      std::ranges::any_of(known_, [](const auto& each) { return each.second.is_current; });
  memory.set_script_stamp(has_run ? script_.stamp : "none");
  for (const std::string& name : wanted_) {
    const Known& known = known_.at(name);
    if (known.is_current || !has_run) FillModule(name, known, *memory.add_modules());
  }
  for (const preload::Refusal& refusal : refusals_) {
    if (culprits_.at(refusal.culprit())) *memory.add_refusals() = refusal;
  }
  return memory;
}

std::string DescribeRefusal(const preload::Refusal& refusal) {
  return absl::StrCat(Quoted(refusal.module()), " is not preloaded, since ",
                      refusal.culprit() == refusal.module() ? "it" : Quoted(refusal.culprit()), " ",
                      Printable(refusal.reason()));
}

}  // namespace muster::launcher
