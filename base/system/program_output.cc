#include "base/system/program_output.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/message_text.h"
#include "base/socket.h"
#include "base/system/child_process.h"

namespace muster {
namespace {

// Slurm takes about a kilobyte to describe each of a job's nodes.
constexpr size_t kProgramOutputMax = size_t{64} << 20;

}  // namespace

absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& command, absl::Time deadline) {
  MUSTER_ASSIGN_OR_RETURN(Pipe pipe, Pipe::Open());
  const Fd nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  MUSTER_ASSIGN_OR_RETURN(Child child, Child::Start({command,
                                                     {},
                                                     {{STDIN_FILENO, nowhere.get()},
                                                      {STDOUT_FILENO, pipe.write.get()},
                                                      {STDERR_FILENO, nowhere.get()}}}));
  pipe.write.Close();
  std::string output;
  std::array<char, 4096> buffer{};
  while (output.size() < kProgramOutputMax &&
         AwaitReady(pipe.read.get(), POLLIN, Deadline{deadline})) {
    const ssize_t got = read(pipe.read.get(), buffer.data(), buffer.size());
    if (got <= 0) break;
    output.append(buffer.data(), static_cast<size_t>(got));
  }
  const std::optional<int> exit = child.Wait(deadline);
  if (exit == 0) return output;
  return Failure(
      absl::StrCat(Quoted(command[0]), " ", exit ? DescribeExit(*exit) : "did not answer"));
}

}  // namespace muster
