// gRPC connections for simulated clients, all on one completion queue.
//
// Each client owns its connection, and the GrpcTarget that owns the queue must outlive it. The load
// driver has one thread, and only that thread may use them.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <memory>
#include <optional>
#include <string>

#include "bench/load/coroutine.h"
#include "bench/load/simulated_client.h"
#include "muster/v1/store.pb.h"
#include "proto/signer.h"

namespace muster::bench {

class GrpcTarget : public Target {
 public:
  bool Poll(absl::Time deadline) override;

 private:
  friend class GrpcConnection;

  grpc::CompletionQueue queue_;
};

// One connection, with at most one stream. It is created from a connected socket, as in muster's
// client library, so gRPC cannot share it with another client. It must not move once it is open,
// and it is never closed.
class GrpcConnection {
 public:
  using Message = google::protobuf::Message;
  enum class Pings { kNone, kAsMusterDoes };

  explicit GrpcConnection(GrpcTarget& target) : queue_(target.queue_) {}

  void Open(uint16_t port, Pings pings);
  Task Call(std::string method, const Message& request, Message& reply);

  Task StartStream(std::string method);
  // Like StartStream(), but for a muster session: it reads the store's challenge, and from then on
  // signs every request and verifies every reply.
  Task LogIn(std::string method, const Token& token, std::string nonce);
  Task Write(const Message& message);
  Task Read(Message& message);
  Task Read(v1::Reply& reply);

 private:
  friend class GrpcTarget;

  // Every tag on the queue is one of these.
  struct Operation {
    Event finished;
    bool ok = false;
  };

  // Exits the process with the status that the stream ended with.
  Task DieWithStreamStatus();
  Task AwaitRead();

  grpc::CompletionQueue& queue_;
  std::optional<grpc::GenericStub> stub_;
  grpc::ClientContext stream_context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::ByteBuffer incoming_;
  Operation reading_;
  Operation writing_;
  std::optional<Signer> signer_;
};

}  // namespace muster::bench
