// Tests that cleaning keeps the log short, and never changes the state that it stands for.
#include "server/etcd/log_state.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_cat.h"

namespace muster::etcd {
namespace {

using Contents = std::map<core::RecordId, std::string>;

// A log in memory, with the LogState of the store that writes it.
class MemoryLog {
 public:
  void Append(const std::vector<core::Record>& records) {
    for (const Entry& entry : MakeEntries(records)) {
      entries_[writer_.next()] = entry;
      writer_.Apply(entry);
      written_ += entry.ByteSizeLong();
    }
  }

  void Clean() {
    while (writer_.needs_cleaning()) {
      const uint64_t end = writer_.EndOfOldest(100'000);
      std::vector<core::Record> live;
      const bool has_live = writer_.HasLiveRecordsBefore(end);
      for (uint64_t number = writer_.first(); number < end; ++number) {
        writer_.CollectLive(number, entries_.extract(number).mapped(), live);
      }
      EXPECT_EQ(has_live, !live.empty());
      Append(live);
      writer_.DropBefore(end);
    }
  }

  Contents Load() const {
    LogState reader(writer_.first());
    for (const auto& [number, entry] : entries_) reader.Apply(entry);
    Contents contents;
    for (const auto& [id, value] : reader.TakeRecords()) contents[id] = value.value_or("deleted");
    return contents;
  }

  uint64_t bytes() const {
    uint64_t sum = 0;
    for (const auto& [number, entry] : entries_) sum += entry.ByteSizeLong();
    return sum;
  }
  uint64_t written() const { return written_; }

 private:
  LogState writer_;
  std::map<uint64_t, Entry> entries_;
  uint64_t written_ = 0;
};

// Returns a commit of a few changes, and applies it to `expected`.
std::vector<core::Record> RandomCommit(std::mt19937& random, Contents& expected) {
  using core::RecordKind;
  const auto random_job = [&random] { return std::string(1 + random() % 2, 'j'); };
  std::map<core::RecordId, std::optional<std::string>> changes;
  if (random() % 40 == 0) {
    const std::string job = random_job();
    changes[{RecordKind::kTombstone, job, ""}] = "";
    std::erase_if(expected, [&job](const auto& each) {
      return each.first.job == job && each.first.kind != RecordKind::kSession;
    });
  }
  for (uint64_t count = random() % 5; count > 0; --count) {
    const RecordKind kind =
        std::array{RecordKind::kKey, RecordKind::kKeySuffix, RecordKind::kSession}.at(random() % 3);
    const core::RecordId id = {kind, random_job(), absl::StrCat(random() % (1 + random() % 20))};
    if (random() % 5 == 0) {
      changes[id] = std::nullopt;
      expected.erase(id);
    } else {
      const size_t size = random() % (random() % 100 == 0 ? 700'000 : 20'000) * (random() % 2);
      changes[id] = expected[id] = std::string(size, static_cast<char>(random()));
    }
  }
  std::vector<core::Record> records;
  records.reserve(changes.size());
  for (const auto& [id, value] : changes) records.push_back({id, value});
  return records;
}

TEST(LogState, TheCleanedLogHoldsTheStateAndStaysWithinTwiceItsSize) {
  for (uint32_t seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    MemoryLog log;
    Contents expected;
    uint64_t committed = 0;
    for (int commit = 1; commit <= 1000; ++commit) {
      const uint64_t before = log.written();
      log.Append(RandomCommit(random, expected));
      committed += log.written() - before;
      log.Clean();
      if (commit % 25 != 0) continue;
      ASSERT_TRUE(log.Load() == expected);
      uint64_t live = 0;
      for (const auto& [id, value] : expected) live += value.size() + 32;
      EXPECT_LE(log.bytes(), 2 * live + (1 << 20));
    }
    EXPECT_GT(committed, 3 * log.bytes());
    EXPECT_LT(log.written(), 2 * committed);
  }
}

}  // namespace
}  // namespace muster::etcd
