// Puts a worker's failure into words, and into torchrun's error file.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "muster/types.h"

namespace muster::launcher {

struct WorkerFailure {
  int rank = 0;
  int pid = 0;
  // waitpid()'s.
  int status = 0;
  std::vector<std::string> last_lines;
  std::string error_file;

  // Whether it seems to have died only because a peer had.
  bool IsCasualty() const;
  Ending Describe() const;
};

// Adds a hint to `ending`, which DescribeEnding() then shows as one.
void AddHint(absl::string_view hint, Ending& ending);

// The same text on every node.
Error DescribeEnding(const Ending& ending);

// Writes the launcher's own TORCHELASTIC_ERROR_FILE, if it has one. `local` is the failure behind
// `cause` if that happened on this node, and otherwise null.
void WriteErrorFile(const std::string& cause, const WorkerFailure* local);

}  // namespace muster::launcher
