// The TCP connections between this launcher and others. Each carries PeerMessages in both
// directions, every one after its length in four bytes.
//
// The Runtime owns it, and calls it on the event loop's thread, which is also where it delivers
// events. It never delivers one from within a call.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/system/event_loop.h"
#include "launcher/agent/actions.h"
#include "launcher/agent/events.h"

namespace muster::launcher {

class PeerLinks {
 public:
  // Accepts calls on `listener`, unless that is -1. It must stay open for as long as this exists.
  PeerLinks(EventLoop& loop, int listener, std::function<void(Event)> on_event);

  void Dial(const DialPeer& dial);
  void Send(uint64_t id, const PeerMessage& message);
  void Close(uint64_t id);
  // Gives the other ends a moment to read what was sent, and closes every link. The loop must have
  // stopped.
  void Shutdown();

 private:
  struct Link {
    Fd socket;
    std::string address;
    bool is_connecting = false;
    std::string received = {};
    std::string unsent = {};
    std::optional<Watch> reading = std::nullopt;
    std::optional<Watch> writing = std::nullopt;
    // Ends a link that has come from a caller who says nothing.
    std::optional<Alarm> first_message = std::nullopt;
  };

  Link& Add(uint64_t id, Fd socket, std::string address);
  void AcceptCall();
  void Read(uint64_t id);
  void OnWritable(uint64_t id);
  static void Write(Link& link);
  void Fail(uint64_t id, bool refused);

  EventLoop& loop_;
  const int listener_;
  const std::function<void(Event)> on_event_;
  std::map<uint64_t, Link> links_;
  uint64_t last_accepted_ = kFirstAcceptedLink;
  // How many links have yet to bring their first message.
  size_t strangers_ = 0;
  std::optional<Watch> accepting_;
  Alarm resume_accepting_;
};

}  // namespace muster::launcher
