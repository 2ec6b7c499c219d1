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

TEST_F(RendezvousConfigTest, AnIndexedJobsPodsMeetAtTheFirstUnderTheirDomain) {
  variables_ = {{"JOB_COMPLETION_INDEX", "1"}};
  environment_.host_name = "train-1";
  environment_.hosts_file = "10.0.0.2\ttrain-1.pods.team.svc\ttrain-1\n";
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
