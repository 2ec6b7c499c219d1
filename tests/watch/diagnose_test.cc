#include "watch/diagnose.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include <random>

#include "base/limits.h"
#include "base/rank_set.h"
#include "proto/messages.h"

namespace muster::watch {
namespace {

using testing::HasSubstr;
using v1::Diagnosis;

constexpr absl::Duration kQuiet = absl::Seconds(30);

// A job whose ranks have all finished nine collectives of the default group.
class TestJob {
 public:
  explicit TestJob(uint32_t world_size) : reports(world_size) {
    for (uint32_t rank = 0; rank < world_size; ++rank) {
      reports[rank].set_rank(rank);
      reports[rank].set_host("gpu-" + std::to_string(rank / 8));
      reports[rank].set_condition(RankReport::RUNNING);
      reports[rank].set_has_hook(true);
    }
    AddGroup("0", 0, world_size, 1);
  }

  void AddGroup(const std::string& name, uint32_t first, uint32_t count, uint32_t step) {
    for (uint32_t i = 0; i < count; ++i) {
      GroupState& group = *reports[first + i * step].mutable_state()->add_groups();
      group.set_name(name);
      group.set_backend("gloo");
      group.set_recorded(true);
      Stride& members = *group.add_members();
      members.set_first(first);
      members.set_count(count);
      members.set_step(step);
      group.set_entered(8);
      Enter(first + i * step, name).set_pending(false);
    }
  }

  Call& Enter(uint32_t rank, const std::string& name = "0", uint64_t elements = 4) {
    GroupState& group = *std::ranges::find(*reports[rank].mutable_state()->mutable_groups(), name,
                                           &GroupState::name);
    group.set_entered(group.entered() + 1);
    Call& call = *group.add_calls();
    call.set_number(group.entered());
    call.set_operation("all_reduce");
    call.set_elements(elements);
    call.set_pending(true);
    return call;
  }

  void Silence(uint32_t rank, RankReport::Condition condition) {
    reports[rank].clear_state();
    reports[rank].set_condition(condition);
  }

  Exit& Fail(uint32_t rank, Exit::Symptom symptom) {
    reports[rank].set_condition(RankReport::EXITED);
    Exit& exit = *reports[rank].mutable_exit();
    exit.set_symptom(symptom);
    exit.mutable_description()->set_cause("rank " + std::to_string(rank) + " failed");
    return exit;
  }

  Diagnosis Stall() const { return DiagnoseStall(reports, kQuiet).value_or(Diagnosis()); }

  Reports reports;
};

TEST(DiagnoseTest, TheRankAtTheEndOfAChainOfWaitsIsTheCulprit) {
  // Rank 5 holds up its own group of four, whose other ranks hold up the groups across.
  TestJob job(8);
  job.AddGroup("low", 0, 4, 1);
  job.AddGroup("high", 4, 4, 1);
  for (const uint32_t rank : {4U, 6U, 7U}) job.Enter(rank, "high");
  for (uint32_t rank = 0; rank < 4; ++rank) {
    job.AddGroup("across " + std::to_string(rank), rank, 2, 4);
    job.Enter(rank, "across " + std::to_string(rank));
  }
  EXPECT_EQ(job.Stall().kind(), Diagnosis::MISSING_RANK);
  EXPECT_EQ(job.Stall().culprits(), "5");
  EXPECT_EQ(job.Stall().waiting(), "0-4,6-7");
}

TEST(DiagnoseTest, TwoRanksThatDisagreeGiveNoCulprit) {
  TestJob job(2);
  job.Enter(0, "0", 4);
  job.Enter(1, "0", 8);
  EXPECT_EQ(job.Stall().kind(), Diagnosis::MISMATCH);
  EXPECT_EQ(job.Stall().culprits(), "");
}

TEST(DiagnoseTest, AMismatchThatHasFinishedDoesNotExplainALaterStall) {
  TestJob job(4);
  for (uint32_t rank = 0; rank < 4; ++rank)
    job.Enter(rank, "0", rank == 1 ? 2 : 4).set_pending(false);
  for (const uint32_t rank : {0U, 1U, 2U}) job.Enter(rank);
  EXPECT_EQ(job.Stall().culprits(), "3");
}

TEST(DiagnoseTest, ARankThatIsStoppedInsideACallIsBlamedAndNotTheNetwork) {
  TestJob job(4);
  for (uint32_t rank = 0; rank < 4; ++rank) job.Enter(rank);
  EXPECT_EQ(job.Stall().kind(), Diagnosis::ALL_ARRIVED);
  job.reports[2].set_condition(RankReport::STOPPED);
  EXPECT_EQ(job.Stall().culprits(), "2");
}

TEST(DiagnoseTest, SilenceSinglesOutOnlyAMinority) {
  TestJob job(4);
  for (uint32_t rank = 0; rank < 4; ++rank) job.Enter(rank);
  job.Silence(3, RankReport::HOLDS_GIL);
  EXPECT_EQ(job.Stall().culprits(), "3");
  job.Silence(2, RankReport::HOLDS_GIL);
  job.Silence(1, RankReport::HOLDS_GIL);
  EXPECT_EQ(job.Stall().kind(), Diagnosis::MISSING_RANK);
  EXPECT_EQ(job.Stall().culprits(), "");
}

TEST(DiagnoseTest, ARankWhoseHookHasSteppedBackIsNotBlamedForThat) {
  TestJob job(4);
  for (uint32_t rank = 0; rank < 4; ++rank) job.Enter(rank);
  job.Silence(3, RankReport::RUNNING);
  EXPECT_EQ(job.Stall().culprits(), "");
  EXPECT_THAT(job.Stall().message(), HasSubstr("not known whether rank 3"));
}

TEST(DiagnoseTest, RanksThatWaitForNobodyAreStalledOnlyIfAllAreIdle) {
  TestJob job(2);
  *job.reports[0].mutable_idle_for() = ToProto(kQuiet);
  EXPECT_FALSE(DiagnoseStall(job.reports, kQuiet));
  *job.reports[1].mutable_idle_for() = ToProto(kQuiet);
  EXPECT_EQ(job.Stall().kind(), Diagnosis::IDLE);
}

TEST(DiagnoseTest, ARankThatGlooAbortsIsTheOddOneOnlyIfAllTheOthersAgree) {
  TestJob job(4);
  for (const uint32_t rank : {0U, 1U, 2U}) job.Enter(rank, "0", 1000);
  job.Silence(3, RankReport::EXITED);
  job.Fail(3, Exit::TOO_MUCH_DATA);
  EXPECT_EQ(DiagnoseFailure(job.reports, 3).culprits(), "3");
  job.Silence(0, RankReport::UNREACHABLE);
  EXPECT_EQ(DiagnoseFailure(job.reports, 3).culprits(), "");
}

TEST(DiagnoseTest, ARankThatGlooAbortsIsNotCountedWithTheWiderType) {
  TestJob job(4);
  for (const uint32_t rank : {0U, 1U, 2U}) job.Enter(rank).set_type(rank == 0 ? "Double" : "Float");
  job.Silence(3, RankReport::EXITED);
  job.Fail(3, Exit::TOO_MUCH_DATA);
  EXPECT_EQ(DiagnoseFailure(job.reports, 3).culprits(), "0");
}

TEST(DiagnoseTest, ARankThatIsMerelyLateIsNotBlamedForALostConnection) {
  TestJob job(4);
  for (const uint32_t rank : {0U, 1U, 2U}) job.Enter(rank);
  job.Fail(1, Exit::CONNECTION_LOST);
  const v1::Ending ending = DiagnoseFailure(job.reports, 1);
  EXPECT_EQ(ending.diagnosis(), Diagnosis::FIRST_TO_FAIL);
  EXPECT_EQ(ending.culprits(), "");
  job.Fail(1, Exit::TIMED_OUT);
  EXPECT_EQ(DiagnoseFailure(job.reports, 1).culprits(), "3");
}

TEST(DiagnoseTest, ARankThatWasKilledIsBlamedThoughAnotherFailedFirst) {
  TestJob job(4);
  job.Enter(0);
  job.Fail(0, Exit::CONNECTION_LOST);
  job.Silence(2, RankReport::EXITING);
  EXPECT_TRUE(AwaitsExit(job.reports));
  job.Fail(2, Exit::NONE).set_by_own_signal(true);
  EXPECT_FALSE(AwaitsExit(job.reports));
  EXPECT_EQ(DiagnoseFailure(job.reports, 0).cause(), "rank 2 failed");
}

TEST(DiagnoseTest, ARankThatASignalMayHaveCutShortIsBlamedOnlyIfNoOtherIsLate) {
  TestJob job(3);
  job.Enter(2);
  Exit& exit = job.Fail(0, Exit::NONE);
  exit.set_code(-SIGALRM);
  EXPECT_EQ(DiagnoseFailure(job.reports, 0).culprits(), "1");
  exit.set_code(-SIGTERM);
  EXPECT_EQ(DiagnoseFailure(job.reports, 0).diagnosis(), v1::Diagnosis::FIRST_TO_FAIL);
  job.Enter(1);
  for (const int signal : {SIGALRM, SIGTERM}) {
    exit.set_code(-signal);
    EXPECT_EQ(DiagnoseFailure(job.reports, 0).culprits(), "0");
  }
}

TEST(DiagnoseTest, ADiagnosisOfAHugeJobIsSmall) {
  TestJob job(20'000);
  for (uint32_t rank = 0; rank < 20'000; rank += 2) job.Enter(rank);
  EXPECT_THAT(job.Stall().message(), HasSubstr("and 9988 more"));
  EXPECT_LT(job.Stall().ByteSizeLong(), kTextBytesMax / 2);
}

// One rank of a grid is stuck. Every other has made its calls, by row and by column in turn, for as
// long as they could finish.
TEST(DiagnoseTest, TheStuckRankOfAnyGridIsNamed) {
  std::minstd_rand random(15);
  for (int round = 0; round < 300; ++round) {
    const auto columns = static_cast<uint32_t>(2 + random() % 5);
    const auto rows = static_cast<uint32_t>(2 + random() % 5);
    const auto stuck = static_cast<uint32_t>(random() % (uint64_t{columns} * rows));
    TestJob job(columns * rows);
    for (uint32_t row = 0; row < rows; ++row) job.AddGroup("row", row * columns, columns, 1);
    for (uint32_t column = 0; column < columns; ++column)
      job.AddGroup("column", column, rows, columns);
    for (uint32_t rank = 0; rank < columns * rows; ++rank) {
      const bool shares_row = rank / columns == stuck / columns;
      if (rank != stuck) job.Enter(rank, "row").set_pending(shares_row);
      if (!shares_row) job.Enter(rank, "column");
    }
    if (random() % 2 == 0) job.Silence(stuck, RankReport::HOLDS_GIL);
    ASSERT_EQ(job.Stall().culprits(), std::to_string(stuck)) << "round " << round;
  }
}

TEST(DiagnoseTest, NonsenseFromWorkersNamesOnlyRanksOfTheJob) {
  std::minstd_rand random(16);
  const auto any = [&random] {
    return static_cast<uint32_t>(random() % 4 == 0 ? UINT32_MAX - random() % 3 : random() % 6);
  };
  for (int round = 0; round < 3000; ++round) {
    TestJob job(4);
    for (RankReport& report : job.reports) {
      HookState& state = *report.mutable_state();
      if (random() % 2 == 0) state.mutable_groups(0)->mutable_members(0)->set_count(any());
      if (random() % 4 == 0) state.mutable_groups(0)->mutable_members(0)->set_step(any());
      state.mutable_groups(0)->set_recorded(random() % 2 == 0);
      for (uint32_t i = any() % 3; i > 0; --i) {
        Call& call = job.Enter(report.rank(), "0", any());
        call.set_number(any());
        call.set_implicit(random() % 4 == 0);
      }
      if (random() % 3 == 0) state.mutable_transfer()->set_peer(static_cast<int32_t>(any()));
      if (random() % 3 == 0) state.add_channels()->set_peer(static_cast<int32_t>(any()));
      if (random() % 5 == 0) state.mutable_making()->set_group("0");
      if (random() % 5 == 0) report.clear_state();
      report.set_condition(static_cast<RankReport::Condition>(random() % 6));
      if (random() % 4 == 0) job.Fail(report.rank(), static_cast<Exit::Symptom>(random() % 4));
    }
    for (const std::string& culprits :
         {job.Stall().culprits(), DiagnoseFailure(job.reports, 0).culprits()}) {
      ASSERT_TRUE(RankSet::Parse(culprits)->Minus(RankSet::Span(0, 4)).empty()) << round;
    }
  }
}

}  // namespace
}  // namespace muster::watch
