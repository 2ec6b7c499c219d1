// The settings of a check, which come from the flags of `muster check` or `muster run --check`.
// Options is a plain value that its creator owns, and any thread may read it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/credentials.h"

namespace muster::check {

struct Options {
  enum class Backend { kAuto, kNccl, kTcp };

  // The number of worker processes on this node. If unset, there is one for each GPU, or a single
  // one on a node without GPUs.
  std::optional<int> workers;
  // kAuto uses NCCL, unless no node has a GPU.
  Backend backend = Backend::kAuto;
  // A node with fewer usable GPUs than this fails.
  int required_gpus = 0;
  // Allows more workers than GPUs, by making NCCL treat each worker as a separate host.
  bool share_gpus = false;
  // The NCCL library to test. If empty, it is the one that training would load.
  std::string nccl_path;

  // The size of the timed collectives, how often each runs, and how long one test may take. The
  // functions below give the defaults.
  std::optional<uint64_t> bytes;
  std::optional<int> iterations;
  std::optional<absl::Duration> test_timeout;
  // Further sizes at which the whole group times all-reduce. Sizes above the main one are skipped.
  std::vector<uint64_t> sweep;
  // Whether to test every pair of nodes.
  bool all_pairs = false;
  // A test whose bus bandwidth is below this is slow. In 10^9 bytes a second.
  std::optional<double> busbw_min;

  // Whether also to put each GPU under load, test its memory and copies, and watch the error
  // counters.
  bool deep = false;
  // Whether to accept nodes with fewer GPUs, ports or NVLinks than others of their model.
  bool allow_uneven = false;
  // Whether every expected host must join, even if enough nodes have joined without it.
  bool hosts_required = false;
  // Whether the job that follows is known to stay on one node, so that the network cannot matter.
  bool single_node_job = false;
  // Whether this node needs the whole report, with an entry for each node and link.
  bool wants_report = false;
  // For the clients that the check makes itself, and for the workers that call the store.
  Credentials credentials;

  // Returns the size of the timed collectives. Between GPUs, bandwidth outweighs latency only from
  // about 512 MiB. Sockets need far less.
  uint64_t BytesOn(bool nccl) const {
    const uint64_t mebibytes = nccl && !share_gpus ? 512 : nccl || !sweep.empty() ? 32 : 4;
    return bytes.value_or(mebibytes << 20);
  }
  int IterationsOn(bool nccl) const { return iterations.value_or(nccl ? 20 : 5); }
  absl::Duration TimeoutOn(bool nccl) const {
    return test_timeout.value_or(absl::Seconds(nccl ? 120 : 60));
  }
};

}  // namespace muster::check
