#include "check/run/nccl_log_parser.h"

#include <gtest/gtest.h>

#include "check/common/network_predicates.h"

namespace muster::check {
namespace {

// The lines follow the format strings of NCCL's and aws-ofi-nccl's sources.
Transport ReadLines(const std::vector<std::string>& lines) {
  std::string log = "NCCL version 2.28.9+cuda13.0\n";
  for (const std::string& line : lines) log += "gpu-01:7:9 [0] NCCL INFO " + line + "\n";
  Transport transport;
  ReadNcclLog(log, transport);
  return transport;
}

TEST(NcclLogParser, GivesTheNetworkTheAdaptersAndTheRingsSpeed) {
  const Transport transport = ReadLines({
      "Using network IBext_v8",
      "NET/IBext_v8 : GPU Direct RDMA Enabled for HCA 0 'mlx5_0'",
      "NET/IBext_v8 : GPU Direct RDMA Enabled for HCA 0 'mlx5_0'",
      "NET/IBext_v8 : GPU Direct RDMA Disabled for HCA 1 'mlx5_4+mlx5_5'",
      "                            + NET[50.0] - NET/0-0 (0/a088c2/1/50.000000)",
      "                            + NET[12.5] - NET/A (a088c3/1/12.500000)",
      "Pattern 4, crossNic 0, nChannels 8, bw 48.000000/48.000000, type NVL/PXN, sameChannels 0",
      "Pattern 1, crossNic 0, nChannels 8, bw 60.000000/30.000000, type SYS/PIX, sameChannels 0",
      "Channel 03/0 : 0[0] -> 9[1] [send] via NET/IBext_v8/0(1)/GDRDMA(PCI)",
  });
  EXPECT_EQ(transport.network(), "IBext_v8");
  ASSERT_EQ(transport.adapters_size(), 2);
  EXPECT_FALSE(transport.adapters(1).supports_gpudirect());
  EXPECT_EQ(transport.adapter_rates().at("0-0") + transport.adapter_rates().at("A"), 62.5);
  EXPECT_EQ(transport.planned_busbw(), 384);
  EXPECT_TRUE(transport.used_network() && transport.used_gpudirect());
  EXPECT_FALSE(transport.through_cpu() || IsOnSockets(transport));
}

TEST(NcclLogParser, ChannelsWithinACliqueDoNotUseTheNetwork) {
  EXPECT_FALSE(ReadLines({"Channel 00/0 : 3[3] -> 4[0] via P2P/MNNVL"}).used_network());
}

TEST(NcclLogParser, APluginOverTcpIsOnSockets) {
  const auto with = [](const std::string& provider) {
    return ReadLines({"NET/OFI Selected Provider is " + provider + " (found 4 nics)",
                      "Using network AWS Libfabric"});
  };
  EXPECT_TRUE(IsOnSockets(with("tcp;ofi_rxm")));
  EXPECT_FALSE(IsOnSockets(with("efa")));
}

TEST(NcclLogParser, AFailedSearchForRingsIsNoRating) {
  EXPECT_EQ(ReadLines({"Pattern 4, crossNic 0, nChannels 1, bw 0.100000/0.100000, type SYS/SYS, "
                       "sameChannels 0"})
                .planned_busbw(),
            0);
}

TEST(NcclLogParser, TheLastWarningIsOneLineOfText) {
  EXPECT_EQ(
      LastNcclWarning("\nh:1:1 [0] a.cc:1 NCCL WARN one\n\nh:1:1 [0] a.cc:2 NCCL WARN t\xffo\nx"),
      "t\\xffo");
}

}  // namespace
}  // namespace muster::check
