// What goes into the core, and what comes out.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/address.h"
#include "muster/v1/store.pb.h"

namespace muster::core {

// One session stream or one unary call. The caller picks the numbers, and never reuses one.
using LinkId = uint64_t;

// A reply without its `id`, so that one copy can serve every member of a round.
using SharedReply = std::shared_ptr<const v1::Reply>;

struct Opened {
  LinkId link;
  Ip peer;
  // A unary link carries one request and gets one Send.
  bool unary;
};
struct Received {
  LinkId link;
  v1::Request request;
};
// Harmless for a link that the core has already hung up.
struct Closed {
  LinkId link;
};
// Time has passed.
struct Tick {};
// The store is about to stop: tell everyone who waits.
struct Shutdown {};

using Command = std::variant<Opened, Received, Closed, Tick, Shutdown>;

struct Send {
  LinkId link;
  uint64_t request_id;
  SharedReply reply;
};
// Close the link once what was sent on it has gone out.
struct HangUp {
  LinkId link;
};
struct Log {
  enum class Level { kInfo, kWarning };
  Level level;
  std::string text;
};

using Effect = std::variant<Send, HangUp, Log>;
using Effects = std::vector<Effect>;

}  // namespace muster::core
