#include "base/host_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace muster {
namespace {

using Hosts = std::vector<std::string>;
using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

TEST(HostFile, EveryUsualFormNamesTheSameHosts) {
  for (const char* text : {
           "gpu-0\ngpu-1\n",
           "gpu-0 slots=8\ngpu-1\tslots = 8 max_slots=16",  // Open MPI and DeepSpeed.
           "gpu-0:8\ngpu-1:8 binding=rr\n",                 // MPICH and Horovod.
           "gpu-0\ngpu-0\nGPU-0\ngpu-1\ngpu-1\n",           // PBS.
           "gpu-0 8\nme@gpu-1 8\n",                         // LSF, and an SSH login.
           "gpu-[0-1]\n",                                   // --good-hosts.
           "gpu-0, gpu-1\n",
           "# caf\xe9\n\n  gpu-0 # first\n#gpu-7 slots=8\ngpu-1#\n",
           "\xef\xbb\xbfgpu-0\r\ngpu-1\xc2\xa0slots=8\r\n",
           "gpu-0\rgpu-1\r",
       }) {
    EXPECT_EQ(ParseHostFile(text).value_or(Hosts()), (Hosts{"gpu-0", "gpu-1"})) << text;
  }
}

TEST(HostFile, AddressesAndDomainsStayWhole) {
  EXPECT_EQ(*ParseHostFile("10.0.0.1:8\nfd00::8 slots=8\na.rack1\na.rack2.\n"),
            (Hosts{"10.0.0.1", "fd00::8", "a.rack1", "a.rack2"}));
}

TEST(HostFile, AnErrorNamesTheLine) {
  for (const std::string& line :
       {"gpu-1 gpu-2"s, "gpu-1 slots=8, gpu-2 slots=8"s, "gpu-1:8:gpu-2"s, "slots=8"s, "gpu..."s,
        "gpu-1:eight"s, "gpu-[1-"s, "^gpu-1"s, "- gpu-1"s, "\"gpu-1\""s, "g\0p\0u\0"s}) {
    const absl::Status status = ParseHostFile("# nodes\r\ngpu-0\r\n" + line).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << line;
    EXPECT_THAT(std::string(status.message()), testing::StartsWith("line 3: ")) << line;
  }
}

TEST(HostFile, AnEmptyFileOrListIsAnError) {
  EXPECT_FALSE(ParseHostFile("# none yet\n\n").ok());
  EXPECT_FALSE(ReadHosts("").ok());
}

TEST(HostFile, AListMayHaveSlots) {
  EXPECT_EQ(*ReadHosts("a:4,b[1-2]:4,A"), (Hosts{"a", "b1", "b2"}));
}

TEST(HostFile, AMissingFileIsNotTakenForAHostName) {
  for (const char* name : {"nodes.txt", "HOSTFILE", "my_host_file", "/job/h", "./h", "~/h"}) {
    EXPECT_THAT(std::string(ReadHosts(name).status().message()),
                testing::StartsWith("cannot read"));
  }
}

}  // namespace
}  // namespace muster
