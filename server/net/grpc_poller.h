// The thread that polls gRPC's sockets and runs its completions, as callbacks of the event loop.
// Between polls it delivers the slices of a large release. Doing both on one thread lets requests
// that have arrived go first, and saves handing each write's completion to another thread.
//
// It spreads the sessions of a large store over several completion queues. Where gRPC is built with
// its debugging checks, as on Debian, each completion searches all the open operations of its
// queue.
//
// The GrpcServer owns it. Only the event loop's callbacks may call it, except where a method says
// otherwise.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/grpcpp.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "base/system/event_loop.h"

namespace muster::net {

class GrpcPoller {
 public:
  // The completion queue of one session, for as long as this exists.
  class SessionQueue {
   public:
    explicit SessionQueue(GrpcPoller& poller);
    SessionQueue(const SessionQueue&) = delete;
    SessionQueue& operator=(const SessionQueue&) = delete;
    ~SessionQueue();

    grpc::CompletionQueue* get() const { return poller_.queues_.at(index_).queue; }
    // Call this once, when the call has begun. Until then its queue may not be polled.
    void StartPolling();

   private:
    GrpcPoller& poller_;
    const size_t index_;
    bool is_polled_ = false;
  };

  // Every tag on a queue must be a Completion. `main_queue` must outlive the poller.
  GrpcPoller(EventLoop& loop, grpc::CompletionQueue& main_queue,
             std::function<void()> deliver_slice);

  // Starts the thread. Call it before the loop runs.
  void Start();
  // Shuts down the main queue, and waits for the thread. Call it from another thread, once no call
  // is left.
  void Stop();
  // Has `deliver_slice` called once, after the requests that have arrived.
  void RequestSlice();

 private:
  static constexpr size_t kQueuesMax = 32;

  struct Queue {
    // Null until a session needs it.
    grpc::CompletionQueue* queue = nullptr;
    std::unique_ptr<grpc::CompletionQueue> owned;
    size_t sessions = 0;
    // How many of those have begun.
    size_t begun = 0;
  };

  size_t AssignQueue();
  void CountPolledQueues();
  // Makes the thread look again at what there is to do.
  void Wake();

  // The poller's thread calls these.
  void Run();
  // Runs the completions that are ready, on all queues, up to a limit. Returns whether it reached
  // that limit. Otherwise it has polled in vain at least `empty_polls_min` times.
  bool RunReady(size_t empty_polls_min);
  // Runs one queue's completions for a short time, during which those of the others wait.
  void WaitBriefly();
  // Runs one completion of that queue. Returns false if none came by `deadline`.
  bool RunNext(size_t index, gpr_timespec deadline);

  EventLoop& loop_;
  const std::function<void()> deliver_slice_;
  std::array<Queue, kQueuesMax> queues_;
  // The thread polls this many queues, from the first.
  std::atomic<size_t> polled_ = 1;
  std::atomic<bool> slice_is_due_ = false;
  grpc::Alarm wake_;
  std::atomic<bool> wake_is_set_ = false;
  // Only the poller's thread uses these three.
  size_t cursor_ = 0;
  size_t last_active_ = 0;
  bool is_shut_down_ = false;
  std::thread thread_;
};

}  // namespace muster::net
