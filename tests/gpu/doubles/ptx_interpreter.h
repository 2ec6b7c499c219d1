// Interprets the few PTX instructions that muster's kernels use, for the test double of libcuda.
//
// Threads run one after another. So `mma`, which needs a whole warp, is not the real product: each
// thread adds products of its own operands. `ex2.approx` is the host's exp2f().
//
// Each module that the double loads owns one PtxKernel. It does not change once it is parsed, so
// any thread may run it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gpu/cuda_abi.h"

namespace doubles {

struct PtxLaunch {
  unsigned blocks;
  unsigned threads;
  std::vector<uint64_t> arguments;
  // Returns the host memory that backs a range of device memory.
  std::function<void*(muster::gpu::DevicePointer, size_t)> view;
  // Planted faults.
  bool skews_multiply_adds = false;
  bool flips_a_stored_bit = false;
};

class PtxKernel {
 public:
  // Parses `text`, which holds one kernel. An unknown instruction aborts the process as misuse.
  explicit PtxKernel(const std::string& text);

  const std::string& name() const { return name_; }
  // The architecture that the kernel needs, for example 75 for sm_75.
  int target() const { return target_; }

  // Copies the values behind cuLaunchKernel's pointers.
  std::vector<uint64_t> ReadArguments(void** pointers) const;
  // Runs every thread of `launch`, and returns how many instructions the first thread ran.
  uint64_t Run(const PtxLaunch& launch) const;

 private:
  enum class Operation;
  struct Instruction {
    Operation operation;
    // Whether its type is 64 bits wide.
    bool wide = false;
    // `guard` and `operands` are indices into a thread's values. `guard` is the instruction's
    // predicate, or the constant 1 if it has none.
    size_t guard = 0;
    std::vector<size_t> operands = {};
    // Added to an address.
    uint64_t offset = 0;
  };

  // Returns the index of a register, parameter, label or constant among a thread's values, adding
  // it if it is new.
  size_t IndexOf(const std::string& operand);
  void AddStatement(std::string statement);
  uint64_t RunThread(const PtxLaunch& launch, std::vector<uint64_t>& values, bool flip) const;

  std::string name_;
  int target_ = 0;
  // For each parameter, its index among the values and its size in bytes.
  std::vector<std::pair<size_t, size_t>> parameters_;
  std::vector<Instruction> instructions_;
  std::map<std::string, size_t> indices_;
  std::vector<uint64_t> first_values_;
};

}  // namespace doubles
