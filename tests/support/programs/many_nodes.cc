// `many_nodes NODES LATE` joins NODES nodes of eight ranks each to the store at MUSTER_ADDR, and
// makes all but node number LATE wait at a barrier. It then prints "at the barrier", and keeps the
// sessions open until its input ends. To be cheap, the nodes share connections.
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <deque>
#include <iostream>

#include "absl/strings/str_format.h"
#include "base/environment_variables.h"
#include "base/token_file.h"
#include "muster/v1/store.pb.h"

namespace muster {
namespace {

constexpr int kNodesPerConnection = 1000;

class NodeSessions {
 public:
  void AddNode() {
    if (nodes_.size() % kNodesPerConnection == 0) {
      grpc::ChannelArguments arguments;
      arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
      arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
      stubs_.emplace_back(grpc::CreateCustomChannel(Env("MUSTER_ADDR").value_or(""),
                                                    grpc::InsecureChannelCredentials(), arguments));
    }
    Node& node = nodes_.emplace_back();
    node.context.AddMetadata("authorization", "Bearer " + token_);
    node.call = stubs_.back().PrepareCall(&node.context, "/muster.v1.Store/Session", &queue_);
    node.call->StartCall(this);
    AwaitOperation();
  }

  void Send(int node, v1::Request request) {
    request.set_id(++last_id_);
    const grpc::Slice bytes(request.SerializeAsString());
    nodes_.at(static_cast<size_t>(node)).call->Write(grpc::ByteBuffer(&bytes, 1), this);
    AwaitOperation();
  }

  // Reads until the node has its ranks.
  void AwaitRanks(int node) {
    for (v1::Reply reply; !reply.has_membership();) {
      grpc::ByteBuffer buffer;
      nodes_.at(static_cast<size_t>(node)).call->Read(&buffer, this);
      AwaitOperation();
      grpc::Slice bytes;
      if (!buffer.DumpToSingleSlice(&bytes).ok() ||
          !reply.ParseFromArray(bytes.begin(), static_cast<int>(bytes.size())) ||
          reply.has_error()) {
        std::abort();
      }
    }
  }

 private:
  struct Node {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call;
  };

  // Waits for the one operation that is under way, and aborts if it failed.
  void AwaitOperation() {
    void* tag = nullptr;
    bool ok = false;
    if (!queue_.Next(&tag, &ok) || !ok) std::abort();
  }

  const std::string token_ = FindOrMakeToken().value().Text();
  grpc::CompletionQueue queue_;
  std::deque<grpc::GenericStub> stubs_;
  std::deque<Node> nodes_;
  uint64_t last_id_ = 0;
};

void JoinAndEnterBarrier(NodeSessions& sessions, int nodes, int late) {
  for (int node = 0; node < nodes; ++node) {
    v1::Request request;
    request.mutable_hello()->set_client_id(absl::StrFormat("%016d", node));
    request.mutable_hello()->set_job("llama");
    request.mutable_hello()->mutable_process()->set_host(absl::StrFormat("gpu-%05d", node));
    sessions.AddNode();
    sessions.Send(node, request);
    request.mutable_join()->mutable_world()->set_unit(v1::World::NODES);
    request.mutable_join()->mutable_world()->set_min(static_cast<uint32_t>(nodes));
    request.mutable_join()->set_rank_count(8);
    sessions.Send(node, request);
  }
  v1::Request barrier;
  barrier.mutable_barrier()->set_name("init");
  for (int node = 0; node < nodes; ++node) {
    sessions.AwaitRanks(node);
    if (node != late) sessions.Send(node, barrier);
  }
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  muster::NodeSessions sessions;
  muster::JoinAndEnterBarrier(sessions, std::stoi(argv[1]), std::stoi(argv[2]));
  std::cout << "at the barrier" << std::endl;
  std::cin.get();
  std::_Exit(0);
}
