// Implements gRPC's health checking protocol, for the whole server and for muster.v1.Store. Callers
// need no token. gRPC's own health service is not used, because it starts two more threads that
// take turns at polling the sockets, so most requests would be read on one thread and handed to
// another.
//
// The GrpcServer owns the HealthService. Check and List run on gRPC's threads.
// Watch runs as callbacks of the event loop, and only those may call SetServing() and Stop().
#pragma once

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>

#include <atomic>
#include <functional>
#include <map>
#include <set>
#include <string>

namespace muster::net {

class HealthService final : public grpc::Service {
 public:
  HealthService();

  // Starts waiting for calls of Watch. Every tag that it puts on `queue` is a Completion.
  void Start(grpc::ServerCompletionQueue& queue);
  // A standby does not serve.
  void SetServing(bool serving);
  bool is_serving() const { return is_serving_; }
  // Tells the watchers that the store no longer serves, and runs `on_drained` once no call object
  // is left. That happens only after gRPC's server has been shut down.
  void Stop(std::function<void()> on_drained);

 private:
  class WatchCall;

  grpc::ServerCompletionQueue* queue_ = nullptr;
  std::atomic<bool> is_serving_ = true;
  // Each call owns itself. One of them waits for the next caller.
  std::set<WatchCall*> calls_;
  std::map<std::string, int> calls_by_connection_;
  // Set by Stop().
  std::function<void()> on_drained_;
};

}  // namespace muster::net
