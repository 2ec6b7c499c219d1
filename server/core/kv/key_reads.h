// The requests that read keys, and the waits for keys that do not exist yet.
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

class KeyReads {
 public:
  // `add_failed_members` adds what is known of members that may have been meant to write the key.
  KeyReads(Context& context, std::string job, KeySpace& keys,
           std::function<void(v1::Problem&)> add_failed_members);
  KeyReads(const KeyReads&) = delete;
  KeyReads& operator=(const KeyReads&) = delete;
  ~KeyReads();

  // `request` must be a get or a wait. It is answered once all its keys exist at the same time.
  void Await(const Call& call, KeyView view, const v1::Request& request);
  void List(const Call& call, const KeyView& view, const std::string& prefix) const;

  void NotifyNow();
  void FailAll(const v1::Problem& problem);
  // One description for each distinct set of missing keys.
  std::vector<v1::Problem> DescribeWaits() const;
  bool idle() const { return waits_.empty(); }

 private:
  struct Wait;
  // The latest large reply, for whoever asks for the same.
  struct Shared {
    uint64_t version;
    std::vector<std::string> keys;
    SharedReply reply;
    Timer drop;
  };

  // Returns whether the wait is over and answered.
  bool Advance(uint64_t id, Wait& wait);
  void AnswerWithValues(const Wait& wait);
  // `outcome` is the message's last words.
  v1::Problem Describe(const Wait& wait, const std::string& outcome) const;

  Context& context_;
  const std::string job_;
  KeySpace& keys_;
  const std::function<void(v1::Problem&)> add_failed_members_;
  std::map<uint64_t, std::unique_ptr<Wait>> waits_;
  uint64_t wait_serial_ = 0;
  std::optional<Shared> shared_;
};

}  // namespace muster::core
