#include "server/net/grpc_poller.h"

#include <algorithm>

#include "server/net/grpc_completion.h"
#include "server/runtime/outbox.h"

namespace muster::net {
namespace {

// A store with fewer sessions than this has one queue.
constexpr size_t kSessionsPerQueue = 1536;
// At most this many completions run between two slices, and in a row from one queue.
constexpr size_t kCompletionsPerSlice = 256;
constexpr size_t kCompletionsPerVisit = 64;
// A poll reads at most one socket. If it gives no completion, that socket may have had only a ping,
// or the flow-control update with which a client answers a reply. So more such polls follow a slice
// than the slice had replies, or else requests would queue behind more and more of those sockets.
constexpr size_t kEmptyPollsPerSlice = runtime::Outbox::kLinksPerSlice * 3 / 2;
// A thread can wait on only one queue. If there are several, it looks at the others this often.
constexpr int64_t kBriefWaitMilliseconds = 1;

thread_local const GrpcPoller* poller_of_this_thread = nullptr;

}  // namespace

GrpcPoller::SessionQueue::SessionQueue(GrpcPoller& poller)
    : poller_(poller), index_(poller.AssignQueue()) {}

GrpcPoller::SessionQueue::~SessionQueue() {
  Queue& queue = poller_.queues_.at(index_);
  --queue.sessions;
  if (is_polled_ && --queue.begun == 0) poller_.CountPolledQueues();
}

void GrpcPoller::SessionQueue::StartPolling() {
  is_polled_ = true;
  ++poller_.queues_.at(index_).begun;
  if (index_ < poller_.polled_) return;
  poller_.CountPolledQueues();
  poller_.Wake();
}

GrpcPoller::GrpcPoller(EventLoop& loop, grpc::CompletionQueue& main_queue,
                       std::function<void()> deliver_slice)
    : loop_(loop), deliver_slice_(std::move(deliver_slice)) {
  queues_[0].queue = &main_queue;
}

void GrpcPoller::Start() {
  thread_ = std::thread([this] { Run(); });
}

void GrpcPoller::Stop() {
  queues_[0].queue->Shutdown();
  thread_.join();
}

void GrpcPoller::RequestSlice() {
  slice_is_due_ = true;
  Wake();
}

size_t GrpcPoller::AssignQueue() {
  auto* chosen = std::ranges::find_if(
      queues_, [](const Queue& queue) { return queue.sessions < kSessionsPerQueue; });
  if (chosen == queues_.end()) chosen = std::ranges::min_element(queues_, {}, &Queue::sessions);
  if (chosen->queue == nullptr) {
    chosen->owned = std::make_unique<grpc::CompletionQueue>();
    chosen->queue = chosen->owned.get();
  }
  ++chosen->sessions;
  return static_cast<size_t>(chosen - queues_.begin());
}

void GrpcPoller::CountPolledQueues() {
  size_t count = queues_.size();
  while (count > 1 && queues_.at(count - 1).begun == 0) --count;
  polled_ = count;
}

void GrpcPoller::Wake() {
  if (poller_of_this_thread == this || wake_is_set_.exchange(true)) return;
  wake_.Set(queues_[0].queue, gpr_inf_past(GPR_CLOCK_MONOTONIC), &wake_);
}

void GrpcPoller::Run() {
  poller_of_this_thread = this;
  while (!is_shut_down_) {
    if (slice_is_due_.exchange(false)) {
      if (!loop_.TryRun(deliver_slice_)) loop_.Post(deliver_slice_);
      RunReady(kEmptyPollsPerSlice);
    } else if (polled_ == 1) {
      RunNext(0, gpr_inf_future(GPR_CLOCK_MONOTONIC));
    } else if (!RunReady(0)) {
      WaitBriefly();
    }
  }
}

bool GrpcPoller::RunReady(size_t empty_polls_min) {
  size_t completions = 0;
  size_t empty_polls = 0;
  size_t empty_in_a_row = 0;
  while (completions < kCompletionsPerSlice) {
    const size_t polled = polled_;
    if (empty_polls >= empty_polls_min && empty_in_a_row > polled) return false;
    cursor_ %= polled;
    if (RunNext(cursor_, gpr_inf_past(GPR_CLOCK_MONOTONIC))) {
      empty_in_a_row = 0;
      last_active_ = cursor_;
      if (++completions % kCompletionsPerVisit == 0) ++cursor_;
    } else {
      ++empty_polls;
      ++empty_in_a_row;
      ++cursor_;
    }
  }
  return true;
}

void GrpcPoller::WaitBriefly() {
  const gpr_timespec deadline = gpr_time_add(
      gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(kBriefWaitMilliseconds, GPR_TIMESPAN));
  while (!slice_is_due_ && RunNext(last_active_, deadline) &&
         gpr_time_cmp(gpr_now(GPR_CLOCK_MONOTONIC), deadline) < 0) {
  }
}

bool GrpcPoller::RunNext(size_t index, gpr_timespec deadline) {
  void* tag = nullptr;
  bool ok = false;
  const auto status = queues_.at(index).queue->AsyncNext(&tag, &ok, deadline);
  if (status == grpc::CompletionQueue::SHUTDOWN) is_shut_down_ = true;
  if (status != grpc::CompletionQueue::GOT_EVENT) return false;
  if (tag == &wake_) {
    wake_is_set_ = false;
    return true;
  }
  const auto complete = [tag, ok] { Complete(*static_cast<Completion*>(tag), ok); };
  if (!loop_.TryRun(complete)) loop_.Post(complete);
  return true;
}

}  // namespace muster::net
