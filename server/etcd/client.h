// Calls etcd's v3 API, and tries one member after another until one answers.
//
// Its owners share it. Any thread may call it, and blocks until the call has ended.
#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "base/socket.h"
#include "server/etcd/etcd_api.pb.h"
#include "server/etcd/url.h"

namespace muster::etcd {

class Client {
 public:
  // Reads the files that `url` names, but does not connect yet.
  static absl::StatusOr<std::shared_ptr<Client>> Create(Url url);

  const Url& url() const { return url_; }

  // Calls a method such as "KV/Range". The request may be sent several times, so it must be safe to
  // repeat. The errors are:
  // - kUnavailable if no member with a quorum answered by the deadline;
  // - kResourceExhausted if etcd is full, or takes no request of that size;
  // - kPermissionDenied if it refuses the user;
  // - otherwise etcd's own code.
  absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                    google::protobuf::Message& response, const Deadline& deadline);
  absl::StatusOr<api::RangeResponse> Range(const api::RangeRequest& request,
                                           const Deadline& deadline);
  absl::StatusOr<api::TxnResponse> Txn(const api::TxnRequest& request, const Deadline& deadline);

 private:
  // The connection to one address of one member.
  struct Route {
    // Counts the routes that have failed, and so chooses the member and its address.
    size_t turn = 0;
    // These are null and empty until they are needed.
    std::shared_ptr<grpc::Channel> channel = nullptr;
    std::string token = {};
  };

  Client(Url url, std::shared_ptr<grpc::ChannelCredentials> credentials);

  // Makes one try on `route`, after connecting and logging in if need be.
  grpc::Status Try(Route& route, const std::string& method,
                   const google::protobuf::Message& request, google::protobuf::Message& response,
                   const Deadline& deadline);
  grpc::Status Connect(Route& route, const Deadline& deadline) const;
  absl::Status DescribeRefusal(const grpc::Status& status) const;

  const Url url_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  std::mutex mutex_;
  Route route_;  // Guarded by mutex_.
};

}  // namespace muster::etcd
