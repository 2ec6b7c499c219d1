#include "server/etcd/lease.h"

#include "base/random.h"
#include "base/time.h"
#include "server/etcd/layout.h"

namespace muster::etcd {
namespace {

constexpr int kRenewalsPerLease = 5;
// This leaves time to try a second member.
constexpr absl::Duration kRevokeTimeout = absl::Milliseconds(1500);

}  // namespace

absl::StatusOr<std::unique_ptr<Lease>> Lease::Grant(std::shared_ptr<Client> client,
                                                    const Deadline& deadline) {
  // The id is chosen here, so that the request is safe to repeat.
  api::GrantRequest request;
  request.set_id(static_cast<int64_t>(RandomId()));
  request.set_seconds(absl::ToInt64Seconds(client->url().lease));
  api::LeaseResponse response;
  const absl::Status status = client->Call("Lease/LeaseGrant", request, response, deadline);
  // That code means that an earlier try has made the lease.
  if (!status.ok() && !absl::IsFailedPrecondition(status)) return status;
  return std::unique_ptr<Lease>(new Lease(std::move(client), request.id()));
}

Lease::Lease(std::shared_ptr<Client> client, int64_t id)
    : client_(std::move(client)), id_(id), thread_([this] { Renew(); }) {}

Lease::~Lease() {
  ending_.Notify();
  thread_.join();
  api::LeaseRequest request;
  request.set_id(id_);
  api::Done done;
  client_->Call("Lease/LeaseRevoke", request, done, {Now() + kRevokeTimeout}).IgnoreError();
}

void Lease::Renew() {
  const absl::Duration length = client_->url().lease;
  api::LeaseRequest request;
  request.set_id(id_);
  while (!ending_.WaitForNotificationWithTimeout(length / kRenewalsPerLease)) {
    // The method is a stream, and this uses it for one message. A failure is ignored, since the
    // Election sees from the keys whether the lease has expired.
    api::LeaseResponse response;
    client_
        ->Call("Lease/LeaseKeepAlive", request, response,
               {Now() + length, [this] { return ending_.HasBeenNotified(); }})
        .IgnoreError();
  }
}

}  // namespace muster::etcd
