#include "watch/script_mistakes.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/messages.h"

namespace muster::watch {
namespace {

using ::testing::HasSubstr;

struct PlantedCall {
  uint32_t worker;
  uint32_t rank;
  uint32_t world_size;
  uint32_t parent_pid = 0;
  bool follows_another = false;
  std::string store = {};
};

// Gives each worker a node of its own, and returns the first mistake that the calls show.
std::optional<v1::Ending> AddCalls(ScriptMistakeFinder& finder,
                                   const std::vector<PlantedCall>& calls) {
  for (const PlantedCall& planted : calls) {
    RankReport report;
    report.set_rank(planted.worker);
    report.mutable_start_up()->set_parent_pid(planted.parent_pid);
    StartUp::InitCall& call = *report.mutable_start_up()->mutable_call();
    call.set_rank(planted.rank);
    call.set_world_size(planted.world_size);
    call.set_follows_another(planted.follows_another);
    call.set_store(planted.store);
    if (std::optional<v1::Ending> mistake = finder.Add(planted.worker, report)) return mistake;
  }
  return std::nullopt;
}

// Returns "fatal", "warning" or "nothing".
std::string Severity(const std::optional<v1::Ending>& mistake) {
  if (!mistake) return "nothing";
  return mistake->last() ? "fatal" : "warning";
}

std::string JudgeTwoWorkers(const std::vector<PlantedCall>& calls) {
  ScriptMistakeFinder finder(2);
  return Severity(AddCalls(finder, calls));
}

Reports OneWorkerWith(uint32_t processes, absl::Duration idle_for) {
  Reports reports(1);
  reports[0].set_condition(RankReport::RUNNING);
  reports[0].set_process_count(processes);
  reports[0].add_stack()->set_file("/env/torch/distributed/distributed_c10d.py");
  *reports[0].mutable_idle_for() = ToProto(idle_for);
  return reports;
}

TEST(ScriptMistakesTest, ARankThatIsTakenTwiceOrOutOfRangeIsFatal) {
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 2}, {1, 0, 2}}), "fatal");
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 2, 70}, {0, 0, 2, 70}}), "fatal");
  EXPECT_EQ(JudgeTwoWorkers({{1, 1, 1}}), "fatal");
}

TEST(ScriptMistakesTest, SpawnedRanksAreNamedEvenIfTheFirstPairHasFinished) {
  ScriptMistakeFinder finder(2);
  const auto mistake = AddCalls(finder, {{0, 0, 2, 70}, {1, 1, 2, 71}, {0, 1, 2, 70, true}});
  EXPECT_THAT(mistake.value_or(v1::Ending()).hint(), HasSubstr("without mp.spawn"));
}

TEST(ScriptMistakesTest, ARankMayBeTakenAgainByAChildALaterGroupOrAnotherNodesStore) {
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 2}, {0, 0, 2, 70}, {0, 0, 2, 70}}), "nothing");
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 2, 70}, {0, 0, 2, 70, true}}), "nothing");
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 2}, {1, 1, 2}, {0, 1, 2, 0, true}}), "nothing");
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 2, 70, false, "/tmp/f"}, {1, 0, 2, 70, false, "/tmp/f"}}),
            "nothing");
}

TEST(ScriptMistakesTest, WorldsOfOneGetOneWarning) {
  ScriptMistakeFinder finder(3);
  EXPECT_EQ(Severity(AddCalls(finder, {{0, 0, 1}, {1, 0, 1}})), "warning");
  EXPECT_EQ(Severity(AddCalls(finder, {{2, 0, 1}})), "nothing");
}

TEST(ScriptMistakesTest, AnUnfilledWorldIsFatalOnlyIfNoWorkerCanStartRanks) {
  ScriptMistakeFinder finder(1);
  AddCalls(finder, {{0, 0, 2}});
  EXPECT_EQ(Severity(finder.JudgeUnfilledWorld(Reports(1))), "nothing");
  EXPECT_EQ(Severity(finder.JudgeUnfilledWorld(OneWorkerWith(2, absl::ZeroDuration()))), "nothing");
  EXPECT_EQ(Severity(finder.JudgeUnfilledWorld(OneWorkerWith(2, absl::Seconds(9)))), "warning");
  EXPECT_EQ(Severity(finder.JudgeUnfilledWorld(OneWorkerWith(1, absl::ZeroDuration()))), "fatal");
  AddCalls(finder, {{0, 1, 2, 70}});
  EXPECT_FALSE(finder.IsWorldUnfilled());
}

TEST(ScriptMistakesTest, RanksMayComeOneAfterAnother) {
  ScriptMistakeFinder spawns(1);
  AddCalls(spawns, {{0, 0, 8, 70}});
  EXPECT_EQ(Severity(spawns.JudgeUnfilledWorld(OneWorkerWith(3, absl::Seconds(9)))), "nothing");
  EXPECT_EQ(Severity(spawns.JudgeUnfilledWorld(OneWorkerWith(3, absl::Seconds(40)))), "warning");

  ScriptMistakeFinder finder(1);
  AddCalls(finder, {{0, 0, 8}});
  EXPECT_EQ(Severity(finder.JudgeUnfilledWorld(OneWorkerWith(3, absl::ZeroDuration()))), "nothing");
  Reports still_in_script = OneWorkerWith(1, absl::Seconds(9));
  still_in_script[0].mutable_stack(0)->set_file("train.py");
  EXPECT_EQ(Severity(finder.JudgeUnfilledWorld(still_in_script)), "warning");
}

TEST(ScriptMistakesTest, ChildrensWorldsOfOneGetAWarningUnlessTheWorkersHaveAWorld) {
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 1, 70}, {1, 0, 1, 71}}), "warning");
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 1, 70}, {0, 0, 1, 70}}), "nothing");
  EXPECT_EQ(JudgeTwoWorkers({{0, 0, 2}, {1, 1, 2}, {0, 0, 1, 70}, {1, 0, 1, 71}}), "nothing");
}

TEST(ScriptMistakesTest, AStallIsPutDownToTheScriptOnlyIfItsWorldHasNotMet) {
  ScriptMistakeFinder two_names(2);
  AddCalls(two_names, {{0, 0, 2, 0, false, "localhost:7"}, {1, 1, 2, 0, false, "gpu-01:7"}});
  EXPECT_FALSE(two_names.DiagnoseUnmetWorlds(Reports(2)));

  ScriptMistakeFinder two_ports(2);
  AddCalls(two_ports, {{0, 0, 2}, {1, 1, 2, 0, false, "gpu-01:7"}});
  Reports reports(2);
  EXPECT_TRUE(two_ports.DiagnoseUnmetWorlds(reports));
  reports[0].mutable_state()->add_groups()->set_entered(9);
  EXPECT_FALSE(two_ports.DiagnoseUnmetWorlds(reports));
}

}  // namespace
}  // namespace muster::watch
