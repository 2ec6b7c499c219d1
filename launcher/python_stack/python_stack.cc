#include "launcher/python_stack/python_stack.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/error.h"
#include "launcher/python_stack/python_objects.h"

namespace muster::launcher {
namespace {

constexpr size_t kPythonThreadsMax = 64;
constexpr size_t kPythonFramesMax = 256;
// A list of threads or interpreters that is longer than this is taken to be corrupt.
constexpr size_t kPythonListLengthMax = 16384;
constexpr int kThreadListAttempts = 5;
// A running thread calls and returns faster than its frames can be read, so one walk along them may
// mix frames from different moments. Only the frames that this many walks agree on are reported.
constexpr int kAgreeingWalks = 10;
constexpr int kWalksMax = 200;
// From 3.12, a frame whose owner is at least this marks an entry from C, and runs no Python code.
constexpr uint8_t kEntryFrameOwner = 3;

struct WalkedFrame {
  uint64_t address = 0;
  CodePosition position;
  PythonFrame description;
};

struct FrameWalk {
  std::vector<WalkedFrame> frames;  // Outermost first.
  bool truncated = false;           // Whether outer frames were left out.
};

// Returns the thread states of the main interpreter, oldest first. The oldest is the main thread,
// even in a forked child, since Python drops all states there but that of the thread that forked.
std::optional<std::vector<uint64_t>> ListThreadStates(const PythonObjects& python) {
  const auto& [memory, symbols, layout] = python;
  // Python adds to the front of both lists.
  const auto oldest_first = [&python](uint64_t head, uint64_t next) {
    std::vector<uint64_t> items;
    for (uint64_t link = head; items.size() < kPythonListLengthMax; link = items.back() + next) {
      const std::string pointer = python.memory.Bytes(link, 8);
      if (pointer.empty()) break;
      if (ValueAt(pointer, 0) == 0) return std::optional(std::vector(items.rbegin(), items.rend()));
      items.push_back(ValueAt(pointer, 0));
    }
    return std::optional<std::vector<uint64_t>>();
  };
  auto interpreters =
      oldest_first(symbols.runtime + layout.runtime_interpreters, layout.interpreter_next);
  if (!interpreters || interpreters->empty()) return interpreters;
  const uint64_t head = interpreters->front() + layout.interpreter_threads;
  auto threads = oldest_first(head, layout.thread_next);
  // A thread that exits during one pass can cut it short, so two passes must end alike.
  const auto again = oldest_first(head, layout.thread_next);
  if (!threads || !again || threads->empty() != again->empty()) return std::nullopt;
  if (!threads->empty() && threads->front() != again->front()) return std::nullopt;
  return threads;
}

// Follows a thread's frames once. Returns nullopt if they do not form a stack.
std::optional<FrameWalk> WalkFrames(const PythonObjects& python, uint64_t thread) {
  const auto& [memory, symbols, layout] = python;
  std::string pointer = memory.Bytes(thread + layout.thread_frame, 8);
  if (layout.minor == 11 || layout.minor == 12) {
    pointer = memory.Bytes(ValueAt(pointer, 0) + layout.cframe_frame, 8);
  }
  if (pointer.empty()) return std::nullopt;
  FrameWalk walk;
  uint64_t address = ValueAt(pointer, 0);
  for (size_t steps = 0; address != 0 && walk.frames.size() < kPythonFramesMax; ++steps) {
    // The state is the last of the fields that are needed.
    const std::string frame = memory.Bytes(address, layout.frame_state + 1);
    if (frame.empty() || steps > 4 * kPythonFramesMax) return std::nullopt;
    const auto state = ValueAt<uint8_t>(frame, layout.frame_state);
    const bool entry = layout.minor >= 12 && state >= kEntryFrameOwner;
    // From 3.14, the two lowest bits of the reference are flags.
    CodePosition position{ValueAt(frame, layout.frame_code) & ~uint64_t{3},
                          layout.minor <= 10 ? ValueAt<uint32_t>(frame, layout.frame_instruction)
                                             : ValueAt(frame, layout.frame_instruction)};
    if (layout.copies_instructions) {
      position.copy_index = ValueAt<uint32_t>(frame, layout.frame_copy_index);
    }
    if (!entry) walk.frames.push_back({address, position, {}});
    address = ValueAt(frame, layout.frame_previous);
    if (address != 0 || entry) continue;
    // A frame that has just returned or yielded also has no caller. A true outermost frame is
    // running (3.9 and 3.10), is no generator (3.11), or is an entry frame (from 3.12).
    if (layout.minor >= 12 || state != (layout.minor == 9 ? 1 : 0) ||
        !python.IsCode(position.code)) {
      return std::nullopt;
    }
  }
  walk.truncated = address != 0;
  std::ranges::reverse(walk.frames);
  return walk;
}

// Cuts `agreed` down to the frames that `walk` has too. The first frame that has moved to another
// instruction is the last one kept. Returns false if the walks have no frame in common.
bool KeepCommonFrames(FrameWalk& agreed, FrameWalk walk) {
  if (agreed.frames.empty() || walk.frames.empty()) {
    return agreed.frames.empty() && walk.frames.empty();
  }
  // Truncated walks may start at different depths.
  const auto start_at = [](uint64_t address, FrameWalk& longer) {
    const auto start = std::ranges::find(longer.frames, address, &WalkedFrame::address);
    if (start == longer.frames.end()) return;
    longer.frames.erase(longer.frames.begin(), start);
    longer.truncated = true;
  };
  if (walk.truncated) start_at(walk.frames[0].address, agreed);
  if (agreed.truncated) start_at(agreed.frames[0].address, walk);
  size_t count = 0;
  while (count < agreed.frames.size() && count < walk.frames.size()) {
    const WalkedFrame& before = agreed.frames[count];
    const WalkedFrame& now = walk.frames[count];
    if (before.address != now.address || before.position.code != now.position.code) break;
    ++count;
    if (before.position.instruction != now.position.instruction) break;
  }
  agreed.frames.resize(count);
  return count > 0;
}

// Returns a thread's frames, innermost first, or nullopt if too few walks agree.
std::optional<std::vector<PythonFrame>> ReadThreadFrames(const PythonObjects& python,
                                                         uint64_t thread) {
  FrameWalk agreed;
  int agreeing = 0;
  for (int walks = 0; walks < kWalksMax && agreeing < kAgreeingWalks; ++walks) {
    std::optional<FrameWalk> walk = WalkFrames(python, thread);
    if (!walk) continue;
    if (agreeing == 0 || !KeepCommonFrames(agreed, *walk)) {
      agreed = *std::move(walk);
      agreeing = 0;
    }
    // The code objects are read before the last walk, which shows that they were still in use.
    if (++agreeing != kAgreeingWalks - 1) continue;
    for (WalkedFrame& frame : agreed.frames) {
      std::optional<PythonFrame> description = python.Describe(frame.position);
      if (!description) {
        agreeing = 0;
        break;
      }
      frame.description = *std::move(description);
    }
  }
  if (agreeing < kAgreeingWalks) return std::nullopt;
  std::vector<PythonFrame> frames;
  for (auto frame = agreed.frames.rbegin(); frame != agreed.frames.rend(); ++frame) {
    // From 3.13, the interpreter may put a frame of its own between `__init__` and its caller.
    const auto& [file, line, function] = frame->description;
    if (file == "__init__" && function == "__init__" && line == 0) continue;
    frames.push_back(std::move(frame->description));
  }
  return frames;
}

// Returns nullopt if the list of threads or the main thread's stack cannot be read.
std::optional<std::vector<PythonThread>> ReadPythonThreads(const PythonObjects& python) {
  const auto states = ListThreadStates(python);
  if (!states) return std::nullopt;
  std::vector<PythonThread> threads;
  for (const uint64_t state : *states) {
    if (threads.size() == kPythonThreadsMax) break;
    const bool is_main = state == states->front();
    auto frames = ReadThreadFrames(python, state);
    if (!frames && is_main) return std::nullopt;
    if (frames && !frames->empty()) threads.push_back({is_main, *std::move(frames)});
  }
  return threads;
}

}  // namespace

absl::StatusOr<std::vector<PythonThread>> ReadPythonStacks(pid_t pid) {
  MUSTER_ASSIGN_OR_RETURN(const PythonSymbols symbols, FindPythonSymbols(pid));
  ProcessMemory memory(pid);
  MUSTER_ASSIGN_OR_RETURN(const PythonLayout layout, ReadPythonLayout(memory, symbols));
  for (int attempt = 0; attempt < kThreadListAttempts; ++attempt) {
    auto threads = ReadPythonThreads({memory, symbols, layout});
    if (memory.os_error() != 0) return UnreadableProcess(memory.os_error());
    if (threads) return *std::move(threads);
  }
  return Error(absl::StatusCode::kUnavailable,
               "its stacks change too fast to read, or are corrupt");
}

}  // namespace muster::launcher
