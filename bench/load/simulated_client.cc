#include "bench/load/simulated_client.h"

#include "bench/fatal_error.h"

namespace muster::bench {

Task SimulatedClient::AllGather(const std::vector<std::string>& /*values*/) {
  Die("this side has no all-gather");
}

Task SimulatedClient::ExchangeAddresses(const std::vector<std::string>& /*addresses*/) {
  Die("this side does not speak to gloo");
}

Task SimulatedClient::AddMany(int /*before*/, int /*count*/) {
  Die("this side has no pipelined adds");
}

Task SimulatedClient::Write(const std::string& /*key*/, const std::string& /*value*/) {
  Die("this side has no durable writes");
}

Task SimulatedClient::ReadBack(const std::string& /*key*/, const std::string& /*value*/) {
  Die("this side has no durable writes");
}

Task SimulatedClient::Fill(int /*count*/) { Die("this side has no listing"); }

Task SimulatedClient::List(int /*count*/) { Die("this side has no listing"); }

Task SimulatedClient::Reset(int /*count*/) { Die("this side has no reset"); }

Task SimulatedClient::TimeOut(absl::Duration /*timeout*/) { Die("this side gives no diagnosis"); }

}  // namespace muster::bench
