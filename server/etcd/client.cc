#include "server/etcd/client.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/time.h"
#include "base/tls.h"

namespace muster::etcd {
namespace {

using google::protobuf::Message;
using Code = grpc::StatusCode;

// A member that is paused or cut off costs a try, which must leave time to renew the lease
// elsewhere.
constexpr int kFirstTriesPerLease = 4;
constexpr absl::Duration kFirstTryMax = absl::Seconds(1);
constexpr absl::Duration kRetryPause = absl::Milliseconds(25);
constexpr int kCancelPollMilliseconds = 50;
constexpr const char* kNoToken = "none";

// etcd gives several errors one code, so they can be told apart only by their text. Its own client
// does the same.
bool Says(const grpc::Status& status, absl::string_view text) {
  return absl::StrContains(status.error_message(), text);
}

bool HasExpiredToken(const grpc::Status& status) {
  return status.error_code() == Code::UNAUTHENTICATED || Says(status, "auth store is old");
}

bool IsWorthRetrying(const grpc::Status& status) {
  const Code code = status.error_code();
  return code == Code::UNAVAILABLE || code == Code::DEADLINE_EXCEEDED || code == Code::CANCELLED ||
         code == Code::UNKNOWN || code == Code::INTERNAL || code == Code::UNIMPLEMENTED ||
         HasExpiredToken(status) || Says(status, "too many requests") ||
         Says(status, "not leader") || Says(status, "learner");
}

grpc::Status CallOnce(const std::shared_ptr<grpc::Channel>& channel, const std::string& token,
                      const std::string& method, const Message& request, Message& response,
                      const Deadline& deadline) {
  grpc::ClientContext context;
  // A member without a leader then fails the call at once.
  context.AddMetadata("hasleader", "true");
  if (!token.empty() && token != kNoToken) context.AddMetadata("token", token);
  grpc::CompletionQueue queue;
  grpc::TemplatedGenericStub<Message, Message> stub(channel);
  const std::string path = "/etcdserverpb." + method;
  const auto call = stub.PrepareUnaryCall(&context, path, request, &queue);
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  bool gave_up = false;
  while (queue.AsyncNext(&tag, &ok, gpr_time_from_millis(kCancelPollMilliseconds, GPR_TIMESPAN)) !=
         grpc::CompletionQueue::GOT_EVENT) {
    gave_up = gave_up || deadline.Passed();
    if (gave_up) context.TryCancel();
  }
  queue.Shutdown();
  while (queue.Next(&tag, &ok)) {
  }
  return gave_up && !status.ok() ? grpc::Status(Code::DEADLINE_EXCEEDED, "no answer") : status;
}

// Returns the error for a call that no member has answered. `failures` has the last of each member.
absl::Status DescribeOutage(const Url& url, const std::map<std::string, grpc::Status>& failures) {
  const auto any_says = [&failures](absl::string_view text) {
    return std::ranges::any_of(failures,
                               [text](const auto& each) { return Says(each.second, text); });
  };
  const bool lacks_quorum = any_says("no leader");
  const std::string members = JoinEndpoints(url.members);
  Error error(absl::StatusCode::kUnavailable,
              lacks_quorum ? absl::StrCat("etcd at ", members, " has no quorum")
                           : absl::StrCat("cannot reach etcd at ", members));
  for (const auto& [member, failure] : failures) {
    error.Note(absl::StrCat(member, ": ", Printable(failure.error_message())));
  }
  if (lacks_quorum)
    return error.Hint("more than half of its members must run and reach each other");
  if (any_says("refused") || any_says("no answer") || any_says("does not resolve")) {
    return error.Hint("check the addresses, and etcd with `etcdctl endpoint health`");
  }
  return error.Hint(url.tls
                        ? "check that etcd speaks TLS there, and `ca_cert` and `ssl_cert`"
                        : "check that this is etcd's client port; for TLS, add `?ca_cert=FILE`");
}

}  // namespace

absl::StatusOr<std::shared_ptr<Client>> Client::Create(Url url) {
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (url.tls) {
    // gRPC would accept a bad file, and then fail every connection without saying why.
    MUSTER_RETURN_IF_ERROR(LoadTls(url.ca, url.certificate, url.key).status());
    grpc::SslCredentialsOptions files;
    for (const auto& [path, text] : {std::pair(url.ca, &files.pem_root_certs),
                                     std::pair(url.certificate, &files.pem_cert_chain),
                                     std::pair(url.key, &files.pem_private_key)}) {
      if (path.empty()) continue;
      MUSTER_ASSIGN_OR_RETURN(*text, ReadFile(path));
    }
    credentials = grpc::SslCredentials(files);
  }
  return std::shared_ptr<Client>(new Client(std::move(url), std::move(credentials)));
}

Client::Client(Url url, std::shared_ptr<grpc::ChannelCredentials> credentials)
    : url_(std::move(url)), credentials_(std::move(credentials)) {}

absl::Status Client::Call(const std::string& method, const Message& request, Message& response,
                          const Deadline& deadline) {
  std::map<std::string, grpc::Status> failures;
  absl::Duration try_time = std::min(url_.lease / kFirstTriesPerLease, kFirstTryMax);
  for (size_t silent_tries = 0;;) {
    std::unique_lock lock(mutex_);
    Route route = route_;
    lock.unlock();
    const absl::Time try_end = Now() + try_time;
    const grpc::Status status = Try(route, method, request, response,
                                    {std::min(try_end, deadline.time), deadline.cancelled});
    const bool is_cut_short = !status.ok() && deadline.Passed();
    // A member that was not given its whole time has not failed.
    const bool moves_on =
        IsWorthRetrying(status) && !HasExpiredToken(status) && (!is_cut_short || Now() >= try_end);
    lock.lock();
    // Another thread may have moved on to the next member already.
    if (route_.turn == route.turn) route_ = moves_on ? Route{route.turn + 1} : route;
    if (HasExpiredToken(status)) route_.token.clear();
    lock.unlock();
    if (status.ok()) return absl::OkStatus();
    if (!IsWorthRetrying(status)) return DescribeRefusal(status);

    const std::string member = url_.members[route.turn % url_.members.size()].ToString();
    if (!is_cut_short || !failures.contains(member)) failures[member] = status;
    if (is_cut_short) return DescribeOutage(url_, failures);
    // Once every member has been too slow, the request itself may need longer.
    if (status.error_code() == Code::DEADLINE_EXCEEDED &&
        ++silent_tries % url_.members.size() == 0) {
      try_time *= 2;
    }
    absl::SleepFor(kRetryPause);
    if (deadline.Passed()) return DescribeOutage(url_, failures);
  }
}

grpc::Status Client::Try(Route& route, const std::string& method, const Message& request,
                         Message& response, const Deadline& deadline) {
  if (route.channel == nullptr) {
    if (grpc::Status connected = Connect(route, deadline); !connected.ok()) return connected;
  }
  if (!url_.user.empty() && route.token.empty()) {
    api::AuthenticateRequest login;
    login.set_name(url_.user);
    login.set_password(url_.password);
    api::AuthenticateResponse granted;
    grpc::Status status =
        CallOnce(route.channel, "", "Auth/Authenticate", login, granted, deadline);
    if (!status.ok() && !Says(status, "authentication is not enabled")) return status;
    route.token = status.ok() ? granted.token() : kNoToken;
  }
  grpc::Status status = CallOnce(route.channel, route.token, method, request, response, deadline);
  // etcd has turned authentication on since the login.
  if (route.token == kNoToken && Says(status, "user name is empty")) {
    return {Code::UNAUTHENTICATED, status.error_message()};
  }
  return status;
}

grpc::Status Client::Connect(Route& route, const Deadline& deadline) const {
  // gRPC would keep to the first of a name's addresses that accepts, even if that member is cut
  // off.
  const Endpoint& member = url_.members[route.turn % url_.members.size()];
  const absl::StatusOr<std::vector<Ip>> ips = Resolve(member.host, deadline);
  if (!ips.ok()) {
    return {Code::DEADLINE_EXCEEDED,
            absl::StrCat("the name does not resolve: ", ips.status().message())};
  }
  const Ip& ip = ips->at(route.turn / url_.members.size() % ips->size());
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Otherwise a new channel would share the broken connection of an old one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (url_.tls) arguments.SetSslTargetNameOverride(member.host);
  route.channel = grpc::CreateCustomChannel(
      absl::StrCat(ip.is_v4() ? "ipv4:" : "ipv6:", Endpoint{ip.ToString(), member.port}.ToString()),
      credentials_, arguments);
  return grpc::Status::OK;
}

absl::Status Client::DescribeRefusal(const grpc::Status& status) const {
  const std::string said = Printable(status.error_message());
  const std::string etcd = "etcd at " + JoinEndpoints(url_.members);
  if (Says(status, "space exceeded")) {
    return Error(absl::StatusCode::kResourceExhausted, etcd + " is full")
        .Hint(
            "run `etcdctl compact REVISION`, `etcdctl defrag --cluster` and `etcdctl alarm "
            "disarm`, or raise its --quota-backend-bytes");
  }
  if (status.error_code() == Code::RESOURCE_EXHAUSTED || Says(status, "too large")) {
    return Error(absl::StatusCode::kResourceExhausted, etcd + " refuses a request for its size")
        .Note(said)
        .Hint("give it a --max-request-bytes of 1 MiB or more, as it has by default");
  }
  if (status.error_code() == Code::PERMISSION_DENIED || Says(status, "authentication failed") ||
      Says(status, "user name")) {
    return Error(absl::StatusCode::kPermissionDenied,
                 absl::StrCat(etcd, url_.user.empty() ? " wants a user who may use the prefix"
                                                      : " refuses user " + Quoted(url_.user)))
        .Note(said)
        .Hint(absl::StrCat("set ETCDCTL_USER and ETCDCTL_PASSWORD, for a user who may read and "
                           "write the keys that start with ",
                           Quoted(url_.prefix + "/")));
  }
  return {static_cast<absl::StatusCode>(status.error_code()), absl::StrCat(etcd, " says: ", said)};
}

absl::StatusOr<api::RangeResponse> Client::Range(const api::RangeRequest& request,
                                                 const Deadline& deadline) {
  api::RangeResponse response;
  MUSTER_RETURN_IF_ERROR(Call("KV/Range", request, response, deadline));
  return response;
}

absl::StatusOr<api::TxnResponse> Client::Txn(const api::TxnRequest& request,
                                             const Deadline& deadline) {
  api::TxnResponse response;
  MUSTER_RETURN_IF_ERROR(Call("KV/Txn", request, response, deadline));
  return response;
}

}  // namespace muster::etcd
