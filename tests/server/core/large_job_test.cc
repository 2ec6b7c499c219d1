// Tests that a large job's work grows no faster than the job, and that long work is done in slices.
// They count bytes, messages and slices, and never time.
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/rank_set.h"
#include "proto/messages.h"
#include "server/core/common/sliced_work.h"
#include "server/core/store.h"

namespace muster::core {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;
using ::testing::Not;

// Drives a store with many clients, which are numbered from zero and all belong to job `j`.
class ManyClients {
 public:
  explicit ManyClients(uint32_t count, bool durable = false)
      : store_({.store_id = "store", .seed = 1, .file_limit = 10'000, .durable = durable}, now_) {
    for (uint32_t client = 0; client < count; ++client) Connect(client);
  }

  void Connect(uint32_t client) {
    Apply(Opened{client + 1, Ip::Loopback(), false});
    Send(client, absl::StrFormat(R"(hello { client_id: "client-%016d" job: "j"
                                            process { host: "gpu%d" pid: %d } })",
                                 client, client, client + 1));
  }
  // Replaces the store with one that has loaded its state. Nothing may have been taken before.
  void Reload() {
    std::vector<Record> records = store_.TakeChanges();
    std::erase_if(records, [](const Record& record) { return !record.value; });
    store_ = Store::Load(store_.options(), std::move(records), now_).value();
  }

  void Send(uint32_t client, const std::string& text) {
    v1::Request request;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request)) << text;
    request.set_id(++last_id_);
    if (const auto last = answers_.extract(client)) request.add_acknowledged(last.mapped().first);
    Apply(Received{client + 1, request});
  }
  void JoinAll(uint32_t count) {
    for (uint32_t rank = 0; rank < count; ++rank) {
      Send(rank, absl::StrFormat("join { world { min: %d } position: %d }", count, rank));
    }
  }
  void Advance(absl::Duration time) {
    const absl::Time until = now_ + time;
    while (store_.next_tick() <= until) {
      now_ = std::max(now_, store_.next_tick());
      Apply(Tick{});
    }
    now_ = until;
    EXPECT_EQ(store_.CheckInvariants(), absl::OkStatus());
  }
  void Apply(Command command) {
    for (const Effect& effect : store_.Apply(std::move(command), now_)) {
      if (const auto* event = std::get_if<Event>(&effect)) log_.push_back(*event);
      const auto* send = std::get_if<core::Send>(&effect);
      if (send == nullptr) continue;
      sent_bytes_ += send->reply->ByteSizeLong();
      if (!send->reply->has_progress()) answers_[send->link - 1] = {send->request_id, send->reply};
    }
  }
  // Returns how many slices that took.
  size_t FinishSlices() {
    size_t slices = 0;
    for (; store_.has_sliced_work(); ++slices) Apply(Continue{});
    return slices;
  }

  bool IsAnswered(uint32_t client) const { return answers_.contains(client); }
  // Returns the answer to the client's latest request.
  const v1::Reply& Answer(uint32_t client) const { return *answers_.at(client).second; }
  std::string ErrorOf(uint32_t client) const {
    return std::string(ToStatus(Answer(client).error()).message());
  }
  std::vector<Record> TakeChanges() { return store_.TakeChanges(); }
  size_t sent_bytes() const { return sent_bytes_; }
  ptrdiff_t CountLogged(Event::Type type) const {
    return std::ranges::count(log_, type, &Event::type);
  }

 private:
  absl::Time now_ = absl::UnixEpoch();
  Store store_;
  uint64_t last_id_ = 0;
  std::map<LinkId, std::pair<uint64_t, SharedReply>> answers_;
  std::vector<Event> log_;
  size_t sent_bytes_ = 0;
};

// Returns the ranks that `problem` lists as missing, and as not waiting for anything.
std::string IdleRanks(const v1::Problem& problem) {
  RankSet ranks;
  for (const v1::MemberState& state : problem.missing()) {
    if (state.waiting().empty()) ranks.Add(RankSet::Parse(state.ranks()).value());
  }
  return ranks.ToString();
}

// Returns all the ranks that `problem` lists as missing, none of which it may list twice.
std::string MissingRanks(const v1::Problem& problem) {
  RankSet all;
  for (const v1::MemberState& state : problem.missing()) {
    const RankSet ranks = RankSet::Parse(state.ranks()).value();
    EXPECT_FALSE(all.Intersects(ranks));
    all.Add(ranks);
  }
  return all.ToString();
}

// The parameter says whether the ranks are guests.
class DifferentNames : public ::testing::TestWithParam<bool> {
 protected:
  static void Enter(ManyClients& clients, uint32_t rank, uint32_t size, const std::string& name,
                    int seconds, const std::string& group = "") {
    const std::string guest = absl::StrFormat("rank: %d world_size: %d", rank, size);
    clients.Send(rank,
                 absl::StrFormat(R"(barrier { name: "%s" timeout { seconds: %d } group: "%s" %s })",
                                 name, seconds, group, GetParam() ? guest : ""));
  }
  // Makes every rank but the last wait for 5 s at a barrier whose name holds its rank.
  static void EnterOwnBarriers(ManyClients& clients, uint32_t size) {
    if (!GetParam()) clients.JoinAll(size);
    for (uint32_t rank = 0; rank + 1 < size; ++rank) {
      Enter(clients, rank, size, absl::StrCat("ckpt-", rank), 5);
    }
  }
};

TEST_P(DifferentNames, ReportsGrowInProportionToTheRanks) {
  const auto bytes_for = [](uint32_t size) {
    ManyClients clients(size);
    EnterOwnBarriers(clients, size);
    clients.Advance(absl::Seconds(3));
    clients.Send(size - 1, "status {}");
    clients.Advance(absl::Seconds(3));
    return clients.sent_bytes();
  };
  EXPECT_LT(bytes_for(256), 5 * bytes_for(64));
}

TEST_P(DifferentNames, OneMessageSaysThatTheNamesDiffer) {
  ManyClients clients(100);
  EnterOwnBarriers(clients, 100);
  clients.Send(99, "status {}");
  EXPECT_EQ(clients.Answer(99).status().jobs(0).waits_size(), 1);
  clients.Advance(absl::Seconds(6));
  EXPECT_EQ(clients.CountLogged(Event::Type::kTimeout), 1);
  for (uint32_t rank = 0; rank < 99; ++rank) {
    EXPECT_THAT(clients.ErrorOf(rank),
                AllOf(HasSubstr(absl::StrCat("barrier `ckpt-", rank, "` in job `j` timed out")),
                      HasSubstr("99 ranks wait under 99 names"),
                      HasSubstr("if these are meant to be one collective, the names differ"),
                      HasSubstr("rank 0 at barrier `ckpt-0`")));
    EXPECT_EQ(IdleRanks(clients.Answer(rank).error()), "99");
  }
}

TEST_P(DifferentNames, EachCallerIsToldWhoIsMissingFromItsOwnBarrier) {
  ManyClients clients(16);
  if (!GetParam()) clients.JoinAll(16);
  for (uint32_t rank = 0; rank < 12; ++rank) Enter(clients, rank, 16, absl::StrCat("p", rank), 5);
  clients.Advance(absl::Seconds(6));
  EXPECT_THAT(clients.ErrorOf(0), AllOf(HasSubstr("not arrived at this one: ranks 1-15"),
                                        HasSubstr("hint: if these"), HasSubstr("; otherwise ")));
  EXPECT_EQ(MissingRanks(clients.Answer(0).error()), "1-15");
}

TEST_P(DifferentNames, ScatteredRanksAreAllListedAsMissing) {
  ManyClients clients(400);
  if (!GetParam()) clients.JoinAll(400);
  for (uint32_t rank = 0; rank < 400; rank += 2) Enter(clients, rank, 400, absl::StrCat(rank), 1);
  clients.Advance(absl::Seconds(2));
  EXPECT_EQ(MissingRanks(clients.Answer(0).error()), "1-399");
}

TEST_P(DifferentNames, RoundsWithOverlappingGroupsListTheirMissingRanks) {
  ManyClients clients(200);
  if (!GetParam()) clients.JoinAll(200);
  for (uint32_t rank = 0; rank < 100; ++rank) {
    Enter(clients, rank, 200, "b", 1, absl::StrFormat("0-%d,%d-199", rank, rank + 2));
  }
  clients.Advance(absl::Seconds(2));
  EXPECT_THAT(clients.ErrorOf(7), HasSubstr("overlapping groups"));
  EXPECT_EQ(MissingRanks(clients.Answer(7).error()), "0-6,9-199");
  EXPECT_EQ(IdleRanks(clients.Answer(7).error()), "100-199");
}

TEST_P(DifferentNames, RanksThatTimedOutUnderOtherNamesAreReportedUntilTheyGoOn) {
  ManyClients clients(32);
  if (!GetParam()) clients.JoinAll(32);
  for (uint32_t rank = 0; rank < 32; ++rank) {
    Enter(clients, rank, 32, absl::StrCat("b", rank), 3 * static_cast<int>(rank + 1));
  }
  clients.Advance(absl::Seconds(100));
  for (const uint32_t rank : {5U, 31U}) {
    EXPECT_THAT(clients.ErrorOf(rank),
                AllOf(HasSubstr(absl::StrCat("ranks 0-", rank - 1,
                                             " timed out earlier at several "
                                             "collectives, such as rank 0 at barrier `b0`")),
                      HasSubstr("the names differ")));
  }
  for (uint32_t rank = 0; rank < 32; ++rank) Enter(clients, rank, 32, "all", 1);
  Enter(clients, 0, 32, "next", 1);
  clients.Advance(absl::Seconds(2));
  EXPECT_THAT(clients.ErrorOf(0), Not(HasSubstr("timed out earlier")));
}

INSTANTIATE_TEST_SUITE_P(LargeJob, DifferentNames, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Guests" : "Members"; });

TEST(ManyMembers, NoneIsLostWhileOthersAreStillReturningToAStoreThatHasLoaded) {
  constexpr uint32_t kCount = 100;
  ManyClients clients(kCount, /*durable=*/true);
  clients.JoinAll(kCount);
  clients.Reload();
  for (uint32_t client = 0; client + 1 < kCount; ++client) {
    clients.Advance(absl::Seconds(1));
    clients.Connect(client);
  }
  EXPECT_EQ(clients.CountLogged(Event::Type::kMemberLost), 0);
  // A client that reconnects again and again does not put off the verdict on the last one.
  for (int second = 0; second < 6; ++second) {
    clients.Advance(absl::Seconds(1));
    clients.Apply(Closed{1});
    clients.Connect(0);
  }
  EXPECT_EQ(clients.CountLogged(Event::Type::kMemberLost), 1);
}

TEST(LargeJob, ARankThatRunsAheadIsNotSaidToUseWrongNames) {
  ManyClients clients(32);
  clients.JoinAll(32);
  for (int step = 0; step < 20; ++step) {
    clients.Send(0, absl::StrFormat(R"(barrier { name: "s%d" timeout { seconds: 5 } })", step));
  }
  clients.Advance(absl::Seconds(6));
  EXPECT_THAT(clients.ErrorOf(0), Not(HasSubstr("names differ")));
  EXPECT_EQ(IdleRanks(clients.Answer(0).error()), "1-31");
}

TEST(LargeJob, ADepartureFailsEveryOneOfManyRoundsThatWaitsForIt) {
  constexpr uint32_t kPairs = 200;
  ManyClients clients(2 * kPairs);
  clients.JoinAll(2 * kPairs);
  for (uint32_t rank = 0; rank < 2 * kPairs; rank += 2) {
    clients.Send(rank, absl::StrFormat(R"(barrier { name: "b" group: "%d-%d" })", rank, rank + 1));
  }
  for (uint32_t rank = 0; rank < 2 * kPairs; rank += 2) {
    ASSERT_FALSE(clients.IsAnswered(rank));
    clients.Send(rank + 1, "goodbye {}");
    ASSERT_THAT(clients.ErrorOf(rank), HasSubstr(absl::StrCat("rank ", rank + 1, " is gone")));
  }
}

TEST(LargeJob, ReportsOfLostMembersGrowInProportionToTheRanks) {
  const auto bytes_for = [](uint32_t size) {
    ManyClients clients(size);
    clients.JoinAll(size);
    for (uint32_t rank = 0; rank < size / 2; ++rank) clients.Send(rank, R"(get { keys: "k" })");
    for (uint32_t rank = size / 2; rank < size; ++rank) clients.Apply(Closed{rank + 1});
    clients.Advance(absl::Seconds(5));
    return clients.sent_bytes();
  };
  EXPECT_LT(bytes_for(1200), 3 * bytes_for(600));
}

TEST(LargeJob, ReportsOfScatteredLateRanksGrowInProportionToTheRanks) {
  const auto bytes_for = [](uint32_t size) {
    ManyClients clients(size);
    clients.JoinAll(size);
    for (uint32_t rank = 0; rank < size; rank += 2) clients.Send(rank, R"(barrier { name: "b" })");
    clients.Advance(absl::Seconds(3));
    return clients.sent_bytes();
  };
  EXPECT_LT(bytes_for(4000), 5 * bytes_for(2000) / 2);
}

class ManyKeys : public ::testing::Test {
 protected:
  static constexpr size_t kKeys = 4 * kKeysPerSlice;

  static std::string Key(size_t number) { return absl::StrFormat("k%06d", number); }

  // Sets the keys with even numbers.
  ManyKeys() {
    std::string entries;
    for (size_t number = 0; number < 2 * kKeys; number += 2) {
      keys_.insert(Key(number));
      absl::StrAppend(&entries, "entries { key: '", Key(number), "' } ");
    }
    clients_.Send(0, "set { " + entries + "}");
  }

  ManyClients clients_{3, /*durable=*/true};
  std::set<std::string> keys_;
};

TEST_F(ManyKeys, OthersAreAnsweredWhileALongListIsBuilt) {
  clients_.Send(0, "list {}");
  clients_.Apply(Continue{});
  clients_.Send(1, R"(list { prefix: "k00000" })");
  EXPECT_EQ(clients_.Answer(1).values_size(), 5);
  EXPECT_FALSE(clients_.IsAnswered(0));
  clients_.Advance(absl::ZeroDuration());
  EXPECT_GE(clients_.FinishSlices(), 3U);
  EXPECT_THAT(clients_.Answer(0).values(), ElementsAreArray(keys_));
}

TEST_F(ManyKeys, AListShowsTheKeysOfOneMomentDespiteWritesBetweenItsSlices) {
  std::seed_seq seed = {1};
  std::mt19937 random(seed);
  const std::set<std::string> before = keys_;
  clients_.Send(0, "list {}");
  clients_.Send(2, "list {}");
  for (clients_.Apply(Continue{}); !clients_.IsAnswered(0); clients_.Apply(Continue{})) {
    for (int i = 0; i < 1000; ++i) {
      // The same few keys come up again and again, and some lie beyond the last.
      const std::string key = Key(random() % 400 * 83);
      const bool add = keys_.insert(key).second;
      if (!add) keys_.erase(key);
      clients_.Send(
          1, add ? "set { entries { key: '" + key + "' } }" : "delete { keys: '" + key + "' }");
    }
  }
  clients_.FinishSlices();
  EXPECT_TRUE(std::ranges::equal(clients_.Answer(0).values(), before));
  EXPECT_TRUE(std::ranges::equal(clients_.Answer(2).values(), keys_));
}

TEST_F(ManyKeys, AResetSavesOneTombstoneAndOnlyTheKeysWrittenAfterIt) {
  clients_.Send(0, R"(set { entries { key: "before" } })");
  clients_.Send(0, "reset {}");
  clients_.Send(0, R"(set { entries { key: "after" } })");
  std::vector<RecordId> ids;
  for (const Record& record : clients_.TakeChanges()) {
    if (record.id.kind == RecordKind::kKey || record.id.kind == RecordKind::kTombstone) {
      ids.push_back(record.id);
    }
  }
  EXPECT_TRUE(ids == (std::vector<RecordId>{{RecordKind::kKey, "j", "after"},
                                            {RecordKind::kTombstone, "j", ""}}));
}

TEST_F(ManyKeys, AResetEndsALongListAndFreesTheKeysInSlices) {
  clients_.Send(0, "list {}");
  clients_.Send(2, "list {}");
  clients_.Apply(Continue{});
  clients_.Apply(Closed{3});
  clients_.Send(1, "reset {}");
  EXPECT_EQ(clients_.Answer(0).ByteSizeLong(), 0U);
  // The job is dropped before its slices run.
  clients_.Advance(absl::Minutes(20));
  EXPECT_GE(clients_.FinishSlices(), 3U);
}

}  // namespace
}  // namespace muster::core
