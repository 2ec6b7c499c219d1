// Decides which modules a fork server imports, from the user's list, from what earlier runs have
// shown and from what the workers report.
//
// It is pure. The Preloader owns it, and only the loop's thread calls it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/preload/preload.pb.h"

namespace muster::launcher {

// What is known of the script before it runs.
struct ScriptFacts {
  // It changes whenever the script does.
  std::string stamp;
  // The variables that its text seems to set. Until a worker has shown whether it does so before or
  // after an import, a module that reads one is left to the workers.
  std::set<std::string> assigned_variables;
};

// Finds the NAME of each `["NAME"] =`, `setdefault("NAME"` and `putenv("NAME"` in Python source.
std::set<std::string> FindAssignedVariables(const std::string& source);

class PreloadPlan {
 public:
  // An empty `listed` stands for `auto`.
  PreloadPlan(std::vector<std::string> listed, ScriptFacts script, const preload::Memory& memory);

  // Returns the modules that the present server has not been given yet, if there are any.
  std::optional<preload::Command::Import> TakeImports();
  void OnNewServer() { given_ = 0; }

  void OnImported(const preload::Module& module);
  // Returns false if its culprit had been refused already.
  bool OnRefusal(const preload::Refusal& refusal);

  // Fills in what the workers need in order to report only what is new.
  void Describe(preload::Command::Fork& fork) const;
  preload::Memory Remember() const;
  bool learns() const { return learns_; }
  // One refusal for each culprit.
  std::vector<preload::Refusal> Bans() const;
  // Returns the line that tells the user of a refusal, or nullopt if it has returned one with the
  // same reason for the culprit's package.
  std::optional<std::string> TakeLine(const preload::Refusal& refusal);

 private:
  struct Known {
    std::set<std::string> variables;
    std::vector<std::string> lines;
    // Whether a worker of the script as it is now has imported the module.
    bool is_current = false;
  };

  static void FillModule(const std::string& name, const Known& known, preload::Module& module);

  const bool learns_;
  const ScriptFacts script_;
  std::vector<std::string> wanted_;
  std::map<std::string, Known> known_;
  // How many of `wanted_` the present server has been given.
  size_t given_ = 0;
  std::vector<preload::Refusal> refusals_;
  // The culprits, each with whether its refusal still holds in the next run.
  std::map<std::string, bool> culprits_;
  std::set<std::string> refused_;
  // The packages and reasons that TakeLine() has returned a line for.
  std::set<std::pair<std::string, std::string>> told_;
};

// Returns the line that tells the user of a refusal.
std::string DescribeRefusal(const preload::Refusal& refusal);

}  // namespace muster::launcher
