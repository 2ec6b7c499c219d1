// Records what the clients have asked and been told, and checks the store's promises against that.
// It knows nothing of how the store works. A broken promise throws std::logic_error. The Simulation
// owns it, and uses it from one thread.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "muster/v1/store.pb.h"

namespace muster::sim {

inline void Require(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error(promise);
}

class Oracle {
 public:
  // The nth call of a name in an attempt.
  struct Round {
    std::string run_id;
    uint64_t attempt;
    std::string name;
    int number;

    auto operator<=>(const Round&) const = default;
  };

  explicit Oracle(uint32_t members) : members_(members) {}

  // The clients use two keys. One is a list of words, each appended once, and the other is a
  // counter.
  std::string BeginAppend();
  void EndAppend(const std::string& word, const v1::Reply& reply);
  void BeginAdd() { ++adds_begun_; }
  void EndAdd(const v1::Reply& reply);
  // A read must show at least what was known when it began.
  struct LowerBound {
    size_t list_bytes = 0;
    int64_t count = 0;
  };
  LowerBound BeginRead() const { return lower_bound_; }
  void EndRead(const LowerBound& lower_bound, const v1::Reply& reply);

  void Joined(uint32_t pid, const v1::Membership& membership);
  void Enter(const Round& round, uint32_t node, const std::string& value);
  void Leave(const Round& round, const v1::Reply& reply);

 private:
  struct Entries {
    // By node rank.
    std::map<uint32_t, std::string> values;
    std::optional<bool> released;
  };

  const uint32_t members_;
  LowerBound lower_bound_;
  int words_begun_ = 0;
  // Where in the list each acknowledged word ends.
  std::map<std::string, size_t> word_ends_;
  std::set<std::string> refused_words_;
  std::string longest_list_;
  int64_t adds_begun_ = 0;
  std::set<int64_t> sums_;
  // From run id, attempt and rank to pid.
  std::map<std::tuple<std::string, uint64_t, uint32_t>, uint32_t> holders_;
  std::map<Round, Entries> rounds_;
};

}  // namespace muster::sim
