// A launcher's connection to the store. It finds or hosts the store, keeps a session with it, and
// opens another whenever the store has forgotten the last or has moved. It decides nothing.
//
// The Runtime owns it, and calls it on the event loop's thread, which is also where it delivers
// events. The locator may block, so only the link's own thread uses that while the link exists.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "base/system/event_loop.h"
#include "discovery/store_locator.h"
#include "launcher/agent/actions.h"
#include "launcher/agent/events.h"

namespace muster::launcher {

class StoreLink {
 public:
  StoreLink(EventLoop& loop, discovery::StoreLocator& locator, std::function<void(Event)> on_event);
  // Says goodbye to the store. The loop must have stopped.
  ~StoreLink();

  void Call(CallStore call);
  void SwitchJob(std::string job);
  void MarkStopping();

  // Returns the latest session that has connected. There must have been one.
  const Session& session() const { return *session_; }
  // Returns the store if this process hosts it, and otherwise null.
  std::shared_ptr<Server> server() const { return server_.lock(); }

 private:
  // These three run on `thread_`.
  void Run();
  void Observe(const std::shared_ptr<Session>& session);
  // Returns when the session can no longer be used.
  void Keep(Session& session, const std::string& job);
  void PostDisconnected(absl::Status reason);
  // Waits until `changed_` is notified or `time` has passed, and returns the job to connect to.
  std::string Pause(absl::Duration time);

  EventLoop& loop_;
  discovery::StoreLocator& locator_;
  const std::function<void(Event)> on_event_;
  // Only the loop's thread uses these three.
  std::shared_ptr<Session> session_;
  std::weak_ptr<Server> server_;
  uint64_t connection_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string job_;  // Guarded by mutex_.
  std::atomic<bool> stopping_ = false;
  // When the store last sent a reply, in Unix milliseconds of Now().
  std::atomic<int64_t> last_reply_ms_ = 0;
  std::thread thread_;
};

}  // namespace muster::launcher
