// gRPC for players, all on one completion queue.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <memory>
#include <optional>
#include <string>

#include "bench/load/side.h"
#include "bench/load/task.h"
#include "muster/v1/store.pb.h"
#include "proto/signer.h"

namespace muster::bench {

class GrpcSide : public Side {
 public:
  bool Poll(absl::Time deadline) override;

 private:
  friend class Channel;

  grpc::CompletionQueue queue_;
};

// One connection, with at most one stream. It is made from a socket, as muster's client makes its
// own, so gRPC cannot share it. It must not move once it is open, and is never closed.
class Channel {
 public:
  using Message = google::protobuf::Message;
  enum class Pings { kNone, kAsMusterDoes };

  explicit Channel(GrpcSide& side) : queue_(side.queue_) {}

  void Open(uint16_t port, Pings pings);
  Task Call(std::string method, const Message& request, Message& reply);

  Task StartStream(std::string method);
  // As StartStream(), for muster's session: it takes the store's challenge, and signs and verifies
  // every message from then on.
  Task LogIn(std::string method, const Token& token, std::string nonce);
  Task Write(const Message& message);
  Task Read(Message& message);
  Task Read(v1::Reply& reply);

 private:
  friend class GrpcSide;

  // Every tag on the queue is one of these.
  struct Operation {
    Event finished;
    bool ok = false;
  };

  Task ExplainEnd();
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
