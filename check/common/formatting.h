// Formats nodes, GPUs, probes, verdicts and bandwidths as the report's messages show them. The
// functions are pure, so any thread may call them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

// Returns the host names of `nodes` in Slurm's notation, such as "gpu-[01-03]". `nodes` are indices
// into report.nodes(), which are also the node ranks.
std::string NameNodes(const Report& report, const std::vector<int>& nodes);

// Returns, for example, "GPU 3 (GPU-1d2c..., 0000:3b:00.0)". The UUID and the bus id are included
// because CUDA's index may differ from the one that nvidia-smi shows.
std::string NameGpu(const Node& node, uint32_t gpu);

// Returns, for example, "GPU 3 (...), ECC: 2 uncorrected errors".
std::string DescribeProbe(const Node& node, const Probe& probe);

// Returns the names of the node's GPU models, joined by "and". Two nodes' hardware is compared only
// if these are equal.
std::string ModelOf(const Node& node);

// Returns, for example, "bad node" for BAD_NODE.
std::string NameOf(Verdict verdict);

// Returns, for example, "0.42 GB/s".
std::string FormatBandwidth(double gigabytes_per_second);

}  // namespace muster::check
