// Adds findings and warnings to a report. A finding fails the check, and a warning does not. Nodes
// are given by node rank, which is their index in report.nodes(). To "blame" a node is to list it
// among the bad hosts.
//
// The caller owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "base/error.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Adds a finding about `nodes`, and returns it. Its message is the nodes' names, if there are any,
// followed by `error`'s headline. Each node's verdict is raised to at least `verdict`. If `verdict`
// is BAD_NODE or MISSING, the nodes are also blamed.
Finding& AddFinding(Report& report, Verdict verdict, const std::vector<int>& nodes,
                    const Error& error);

// Adds a finding about one node, and blames that node whatever `verdict` is. `gpus` are the indices
// of its GPUs that are at fault, if any are known.
void BlameNode(Report& report, Verdict verdict, int node, const std::set<uint32_t>& gpus,
               const Error& error);

// Adds `error` as a warning, with the names of `nodes` before its headline.
void AddWarning(Report& report, const std::vector<int>& nodes, Error error);

}  // namespace muster::check
