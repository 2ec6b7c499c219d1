// How flags and a scheduler's variables decide where a job's nodes meet.
#include "discovery/rendezvous_config.h"
#include "base/environment_variables.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "base/error.h"

namespace muster::discovery {
namespace {

using Hosting = RendezvousConfig::Hosting;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class RendezvousConfigTest : public ::testing::Test {
 protected:
  absl::StatusOr<RendezvousConfig> Resolve() {
    environment_.variables = Variables(variables_);
    return ResolveRendezvousConfig(flags_, environment_, warnings_);
  }

  void RunUnderSlurm(const std::string& node_rank) {
    variables_ = {{"SLURM_STEP_NODELIST", "gpu-[01-02]"},
                  {"SLURM_JOB_ID", "7"},
                  {"SLURM_STEP_ID", "3"},
                  {"SLURM_NTASKS", "2"},
                  {"SLURM_NODEID", node_rank}};
  }

  RendezvousFlags flags_;
  std::map<std::string, std::string> variables_;
  NodeEnvironment environment_;
  std::vector<std::string> warnings_;
};

TEST_F(RendezvousConfigTest, ANodeThatIsAloneHostsItsOwnStoreWithoutTls) {
  variables_ = {{"MUSTER_TLS_CA", "/ca.pem"}};
  const RendezvousConfig config = Resolve().value();
  EXPECT_EQ(config.hosting, Hosting::kAlone);
  EXPECT_TRUE(config.credentials.without_tls);
}

TEST_F(RendezvousConfigTest, FlagsOverrideVariables) {
  variables_ = {{"MUSTER_ADDR", "other:1"}, {"MUSTER_JOB", "other"}};
  flags_.address = "store:2";
  flags_.job = "llama";
  flags_.credentials.tls_ca = "/ca.pem";
  const RendezvousConfig config = Resolve().value();
  EXPECT_EQ(config.hosting, Hosting::kNever);
  EXPECT_EQ(config.endpoint.ToString(), "store:2");
  EXPECT_EQ(config.job, "llama");
  EXPECT_EQ(config.credentials.tls_ca, "/ca.pem");
  EXPECT_FALSE(config.credentials.without_tls);
}

TEST_F(RendezvousConfigTest, AWorkerDoesNotTakeItsLaunchersStoreOrJob) {
  variables_ = {{"MUSTER_ADDR", "store"}, {"MUSTER_JOB", "outer"}, {"MUSTER_ATTEMPT", "1"}};
  EXPECT_EQ(Resolve().value().hosting, Hosting::kAlone);
}

TEST_F(RendezvousConfigTest, SlurmsFirstNodeHostsOnAPortThatEveryReleaseAgreesOn) {
  RunUnderSlurm("0");
  EXPECT_EQ(Resolve().value().hosting, Hosting::kThis);
  RunUnderSlurm("1");
  const RendezvousConfig config = Resolve().value();
  EXPECT_EQ(config.hosting, Hosting::kOther);
  EXPECT_EQ(config.job, "slurm-7.3");
  EXPECT_EQ(config.endpoint.ToString(), "gpu-01:22810");
  EXPECT_EQ(config.nodes_max, 2);
  EXPECT_EQ(config.node_rank, 1);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(RendezvousConfigTest, ASchedulersWarningIsReturnedEvenWithAnError) {
  RunUnderSlurm("0");
  variables_["SLURM_NTASKS_PER_NODE"] = "8";
  flags_.nodes_min = flags_.nodes_max = 3;
  EXPECT_TRUE(absl::IsInvalidArgument(Resolve().status()));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("SLURM_NTASKS_PER_NODE")));
}

TEST_F(RendezvousConfigTest, WhiteSpaceAroundSlurmsValuesChangesNothing) {
  RunUnderSlurm("1");
  variables_["SLURM_RESTART_COUNT"] = "0";
  for (auto& [name, value] : variables_) value += " \r";
  const RendezvousConfig config = Resolve().value();
  EXPECT_EQ(config.job, "slurm-7.3");
  EXPECT_EQ(config.endpoint.ToString(), "gpu-01:22810");
  EXPECT_EQ(config.node_rank, 1);
}

TEST_F(RendezvousConfigTest, SkyPilotsListMayHaveWindowsLineEnds) {
  variables_ = {{"SKYPILOT_NODE_IPS", "10.0.0.1\r\n10.0.0.2\r\n"}, {"SKYPILOT_NODE_RANK", "1"}};
  EXPECT_THAT(Resolve().value().hosts, ElementsAre("10.0.0.1", "10.0.0.2"));
}

TEST_F(RendezvousConfigTest, OnlyWhatEveryTaskRunsTakesTheStepsSize) {
  const Ancestor stepd = {{"slurmstepd: [7.3]"}};
  const std::vector<std::pair<std::vector<Ancestor>, int>> cases = {
      {{stepd}, 2},
      {{{{"bash", "-l", "train.sh"}, true}, stepd}, 2},
      {{{{"bash", "-ic", "muster run"}, true}, stepd}, 2},
      {{{{"bash"}, false}, stepd}, 2},
      {{stepd, {{"bash"}, true}}, 2},
      {{{{"-zsh"}, true}, {{"tmux"}}}, 1},
      {{{{"sh", "train.sh"}, true}, {{"/bin/bash", "--init-file", "x"}, true}, stepd}, 1},
      {{{{"/bin/sh", "/spool/job7/slurm_script"}}}, 1},
      {{{{"slurmstepd: [7.batch]"}}}, 1}};
  RunUnderSlurm("0");
  for (const auto& [ancestors, nodes] : cases) {
    environment_.ancestors = ancestors;
    EXPECT_EQ(Resolve().value().nodes_max, nodes) << ancestors[0].arguments.back();
  }
}

TEST_F(RendezvousConfigTest, AStepWithNodesOutsideTheJobIsAnotherJobs) {
  RunUnderSlurm("0");
  variables_["SLURM_JOB_NODELIST"] = "gpu-02";
  EXPECT_EQ(Resolve().value().hosting, Hosting::kAlone);
}

TEST_F(RendezvousConfigTest, TheAddressDecidesWhoHostsIfNodesAreNumberedOutOfOrder) {
  for (const auto& [name, number] : {std::pair("gpu-02", "0"), std::pair("gpu-01", "1")}) {
    RunUnderSlurm(number);
    variables_["SLURMD_NODENAME"] = name;
    const RendezvousConfig config = Resolve().value();
    EXPECT_EQ(config.hosting, Hosting::kIfLocal);
    EXPECT_EQ(config.endpoint.host, "gpu-01");
  }
}

TEST_F(RendezvousConfigTest, TorchrunsFlagsWithoutASizeInAStepOfSeveralNodesAreWarnedOf) {
  RunUnderSlurm("0");
  flags_.master_address = "gpu-01";
  const RendezvousConfig config = Resolve().value();
  EXPECT_EQ(config.nodes_max, 1);
  EXPECT_EQ(config.master_address, "gpu-01");
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("pass --nnodes 2")));
}

TEST_F(RendezvousConfigTest, AnIndexedJobsPodsMeetAtTheFirstUnderTheirDomain) {
  variables_ = {{"JOB_COMPLETION_INDEX", "1"}};
  environment_.pod.host_name = "train-1";
  environment_.pod.hosts_file = "10.0.0.2\ttrain-1.pods.team.svc\ttrain-1\n";
  flags_.nodes_min = flags_.nodes_max = 2;
  const RendezvousConfig config = Resolve().value();
  EXPECT_EQ(config.endpoint.host, "train-0.pods.team.svc");
  EXPECT_EQ(config.job, "train");
}

TEST_F(RendezvousConfigTest, AStoreThatANodeHostsRefusesTlsFromAFlagOrAVariable) {
  RunUnderSlurm("0");
  flags_.credentials.tls_ca = "/ca.pem";
  EXPECT_TRUE(absl::IsInvalidArgument(Resolve().status()));
  flags_.credentials.tls_ca = "";
  variables_["MUSTER_TLS_CA"] = "/ca.pem";
  EXPECT_TRUE(absl::IsInvalidArgument(Resolve().status()));
}

TEST_F(RendezvousConfigTest, AFaultyTokenFileStopsOnlyANodeThatNeedsIt) {
  environment_.token = absl::PermissionDeniedError("others can read it");
  EXPECT_TRUE(Resolve().ok());
  flags_.address = "store";
  EXPECT_TRUE(absl::IsPermissionDenied(Resolve().status()));
}

}  // namespace
}  // namespace muster::discovery
