// Chooses the host that starts the job's store: the first that all the others can reach, or else
// the one that most can. So hosts that are cut off get the blame even if they are listed first.
//
// This is pure code. The Coordinator owns the object.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "ssh/ssh.pb.h"

namespace muster::ssh {

class StoreChoice {
 public:
  struct Candidate {
    // Returns how many of `hosts` it would bring together, itself included.
    size_t CountGroup(const std::set<size_t>& hosts) const;

    size_t host;
    // What each other host found when it tried to reach this one.
    std::map<size_t, ProbeResult> results;
  };

  // Returns the next host that all other `hosts` should try to reach, or nullopt if the choice can
  // be made. `hosts` are those that can still take part.
  std::optional<size_t> NextCandidate(const std::set<size_t>& hosts);
  void AddResult(size_t host, const ProbeResult& result);
  bool AwaitsResults(const std::set<size_t>& hosts) const;
  // Call this only once NextCandidate() has returned nullopt for the same hosts, and there are
  // some.
  const Candidate& Best(const std::set<size_t>& hosts) const;

 private:
  std::vector<Candidate> candidates_;
};

}  // namespace muster::ssh
