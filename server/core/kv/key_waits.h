// Answers `get` and `wait` requests, and holds those whose keys do not exist yet.
//
// Each Job owns one. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/core/kv/key_view.h"
#include "server/core/sessions/session.h"

namespace muster::core {

class KeyWaits {
 public:
  // `add_failed_members` adds notes to a diagnosis about members that are gone, and that may have
  // been meant to write the key.
  KeyWaits(Context& context, std::string job, KeySpace& keys,
           std::function<void(v1::Problem&)> add_failed_members);
  KeyWaits(const KeyWaits&) = delete;
  KeyWaits& operator=(const KeyWaits&) = delete;
  ~KeyWaits();

  // `request` must be a get or a wait. It is answered once all its keys exist at the same time.
  void Await(const Call& call, KeyView view, const v1::Request& request);

  // Makes every waiting call report its progress, if that has changed. If hundreds wait, each is
  // left to its own next report, so that losing N members does not cost N reports for each waiter.
  void NotifyNow();
  void FailAll(const v1::Problem& problem);
  // Returns one description for each key that is being waited for.
  std::vector<v1::Problem> DescribeWaits() const;
  bool idle() const { return waits_.empty(); }

  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Wait;
  // The latest large reply, which is reused for the next caller that asks for the same keys.
  struct Shared {
    uint64_t version;
    std::vector<std::string> keys;
    SharedReply reply;
    Timer drop;
  };

  // Answers the call if all its keys exist, and returns true. Otherwise listens for a missing key.
  bool Advance(uint64_t id, Wait& wait);
  void AnswerWithValues(const Wait& wait);
  // `outcome` ends the message, as " timed out after 5s" does.
  v1::Problem Describe(const Wait& wait, const std::string& outcome) const;

  Context& context_;
  const std::string job_;
  KeySpace& keys_;
  const std::function<void(v1::Problem&)> add_failed_members_;
  std::map<uint64_t, std::unique_ptr<Wait>> waits_;
  uint64_t wait_serial_ = 0;
  std::optional<Shared> shared_;
};

// Returns the refusal of a read whose reply would be larger than `limit` bytes.
v1::Problem ReplyTooLarge(uint64_t limit, std::string hint);

}  // namespace muster::core
