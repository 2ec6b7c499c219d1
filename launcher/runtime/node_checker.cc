#include "launcher/runtime/node_checker.h"

#include <sys/mman.h>
#include <unistd.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/system/child_process.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kCancelPollPause = absl::Milliseconds(20);
constexpr absl::Duration kCancelTime = absl::Seconds(3);

}  // namespace

void NodeChecker::Start(uint64_t id) {
  wanted_ = id;
  thread_.Post([this, id] {
    NodeChecked checked = {id, Run(id)};
    if (wanted_ == id) on_result_(std::move(checked));
  });
}

void NodeChecker::AwaitEnd() { thread_.AwaitIdle(kCancelTime); }

absl::StatusOr<std::optional<std::string>> NodeChecker::Run(uint64_t id) {
  const Fd output(memfd_create("check-result", MFD_CLOEXEC));
  if (!output.valid()) return Failure("cannot make a file: " + ErrnoText(errno));
  std::vector<std::string> words = command_.words;
  words.push_back(command_.gpus ? absl::StrCat(*command_.gpus) : "first");
  MUSTER_ASSIGN_OR_RETURN(Child child, Child::Start({words, {}, {{STDOUT_FILENO, output.get()}}}));
  std::optional<int> status;
  while (!status && wanted_ == id) status = child.Wait(Now() + kCancelPollPause);
  if (!status) return absl::CancelledError("the check was cancelled");
  if (*status != 0) return Failure("the check " + DescribeExit(*status));
  lseek(output.get(), 0, SEEK_SET);
  MUSTER_ASSIGN_OR_RETURN(const std::string result,
                          ReadAll(output.get(), "the check's result", kTextBytesMax));
  const auto [count, fault] =
      std::pair<std::string, std::string>(absl::StrSplit(result, absl::MaxSplits('\n', 1)));
  if (int gpus = 0; !command_.gpus && absl::SimpleAtoi(count, &gpus)) command_.gpus = gpus;
  return fault.empty() ? std::nullopt : std::optional(fault);
}

}  // namespace muster::launcher
