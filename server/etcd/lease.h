// A lease in etcd, which a thread of its own renews for as long as this object exists.
//
// A lease only decides how soon a standby takes over from a store that has gone. No store relies on
// it to know that it is still active.
//
// The Election owns it. Any thread may call it.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "absl/synchronization/notification.h"
#include "server/etcd/client.h"

namespace muster::etcd {

class Lease {
 public:
  static absl::StatusOr<std::unique_ptr<Lease>> Grant(std::shared_ptr<Client> client,
                                                      const Deadline& deadline);
  // Revokes the lease, which deletes its keys. If etcd does not answer soon, it is left to expire.
  ~Lease();

  int64_t id() const { return id_; }

 private:
  Lease(std::shared_ptr<Client> client, int64_t id);
  void Renew();

  const std::shared_ptr<Client> client_;
  const int64_t id_;
  absl::Notification ending_;
  std::thread thread_;
};

}  // namespace muster::etcd
