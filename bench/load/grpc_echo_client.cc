// Simulated clients of the gRPC echo server. They send one of muster's messages for each step of a
// start-up, with no hello, and check that it comes back.
#include "bench/fatal_error.h"
#include "bench/load/grpc_connection.h"
#include "bench/load/muster_requests.h"

namespace muster::bench {
namespace {

class EchoClient final : public SimulatedClient {
 public:
  EchoClient(const World& world, int index, GrpcTarget& target)
      : SimulatedClient(world, index), connection_(target) {}

  Task Connect() override {
    connection_.Open(world().port, GrpcConnection::Pings::kAsMusterDoes);
    co_await connection_.StartStream(kSessionMethod);
  }

  Task RoundTrip() override { return Echo(AddRequest(index())); }
  Task Join() override { return Echo(JoinRequest(world(), index())); }
  Task Barrier(int /*round*/) override { return Echo(BarrierRequest("all")); }

  Task ShareId(const std::string& id) override {
    v1::Request request;
    request.mutable_broadcast()->add_values(id);
    return Echo(std::move(request));
  }

 private:
  Task Echo(v1::Request request) {
    request.set_id(++last_id_);
    v1::Request echo;
    co_await connection_.Write(request);
    co_await connection_.Read(echo);
    Require(echo.SerializeAsString() == request.SerializeAsString(), "the echo differs");
  }

  GrpcConnection connection_;
  uint64_t last_id_ = 0;
};

class EchoTarget final : public GrpcTarget {
 public:
  std::unique_ptr<SimulatedClient> NewClient(const World& world, int index) override {
    return std::make_unique<EchoClient>(world, index, *this);
  }
  bool barriers_block() const override { return false; }
};

}  // namespace

std::unique_ptr<Target> NewEchoTarget() { return std::make_unique<EchoTarget>(); }

}  // namespace muster::bench
