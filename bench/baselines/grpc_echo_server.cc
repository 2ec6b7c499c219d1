// `bench echo`: the cheapest possible gRPC server, as a baseline for muster's own protocol. It has
// one thread on one completion queue, uses gRPC's minimal stack, and sends each message of each
// stream straight back without decoding it.
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>

#include <memory>

#include "absl/strings/str_cat.h"
#include "bench/fatal_error.h"
#include "bench/subcommands.h"

namespace muster::bench {
namespace {

// One stream, which alternates between reading and writing. The object is the tag of its one
// pending operation, and deletes itself when that operation fails.
class EchoStream {
 public:
  EchoStream(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {
    service.RequestCall(&context_, &stream_, &queue, &queue, this);
  }

  void Proceed(bool ok) {
    if (!ok) {
      delete this;
      return;
    }
    if (!std::exchange(started_, true)) new EchoStream(service_, queue_);
    reading_ = !reading_;
    reading_ ? stream_.Read(&message_, this) : stream_.Write(message_, this);
  }

 private:
  grpc::AsyncGenericService& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer message_;
  bool started_ = false;
  bool reading_ = false;
};

}  // namespace

void ServeGrpcEcho(uint16_t port) {
  constexpr int kPendingAccepts = 64;
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(absl::StrCat("127.0.0.1:", port), grpc::InsecureServerCredentials());
  builder.RegisterAsyncGenericService(&service);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Clients ping as muster's do.
  const std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  Require(server != nullptr, "cannot listen");
  for (int i = 0; i < kPendingAccepts; ++i) new EchoStream(service, *queue);
  void* tag = nullptr;
  bool ok = false;
  while (queue->Next(&tag, &ok)) static_cast<EchoStream*>(tag)->Proceed(ok);
  Die("gRPC's queue closed");
}

}  // namespace muster::bench
