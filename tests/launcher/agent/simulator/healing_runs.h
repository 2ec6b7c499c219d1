// Random runs in which workers keep failing, for the rules of docs/healing.md. A broken rule
// throws.
#pragma once

#include "tests/launcher/agent/simulator/cluster.h"

namespace muster::sim {

// A bad host costs at most two restarts, and no other host is excluded.
void RunWithBadHost(Cluster& cluster, NodeOptions command);
// A script that always fails excludes no host for good.
void RunWithFailingScript(Cluster& cluster, NodeOptions command);

}  // namespace muster::sim
