// Adds findings to a report, and names its nodes.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "check/common/check.pb.h"

namespace muster::check {

// "gpu-[01-03]".
std::string NameNodes(const Report& report, const std::vector<int>& nodes);

// The message is `nodes`' names, unless there are none, and `error`'s headline. Their verdicts
// become at least `verdict`. From BAD_NODE up, they are blamed.
Finding& AddFinding(Report& report, Verdict verdict, const std::vector<int>& nodes,
                    const Error& error);

// A finding on one node that puts it among the bad hosts, and names those of its `gpus` at fault.
void BlameNode(Report& report, Verdict verdict, int node, const std::set<uint32_t>& gpus,
               const Error& error);

// `error`, about `nodes`.
void AddWarning(Report& report, const std::vector<int>& nodes, Error error);

// "GPU 3 (GPU-1d2c..., 0000:3b:00.0)". CUDA's index alone may not be the one that nvidia-smi shows.
std::string NameGpu(const Node& node, uint32_t gpu);

// "GPU 3 (...), ECC: 2 uncorrected errors".
std::string DescribeProbe(const Node& node, const Probe& probe);

// The names of the node's models of GPU. Nodes are compared only if these are equal.
std::string ModelOf(const Node& node);

// "bad node".
std::string NameOf(Verdict verdict);

// "0.42 GB/s".
std::string FormatBandwidth(double gigabytes_per_second);

}  // namespace muster::check
