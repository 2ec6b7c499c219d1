// The Storage of the active store: it appends each commit to the log in etcd.
//
// A commit can be larger than etcd allows a transaction to be. So its pieces are written beyond the
// head, where nobody reads them, and the last transaction moves the head past them. Every
// transaction holds only if this store still has the active key, and the head is the one that it
// last wrote.
//
// An Election makes it. storage.h says who may call it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "server/etcd/log_reader.h"
#include "server/storage/storage.h"

namespace muster::etcd {

class LogStorage final : public Storage {
 public:
  // `self` is the value of the active key, and `state` is the log up to `head`. `warn` may be
  // called during CleanSlice().
  LogStorage(std::shared_ptr<Client> client, Candidate self, Head head, LogState state,
             std::function<void(const absl::Status&)> warn);

  absl::StatusOr<std::vector<core::Record>> ReadAll() override;
  absl::Status Commit(const std::vector<core::Record>& records) override;
  bool needs_cleaning() const override { return state_.needs_cleaning() || history_is_due(); }
  absl::Status CleanSlice(bool is_full) override;
  bool ReleaseReserve() override { return false; }
  bool RegainSpace() override { return DropUncommitted().ok(); }
  bool is_shared() const override { return true; }
  absl::Status CheckFence() override;
  void Cancel() override { cancelled_ = true; }
  absl::Status Damaged(absl::string_view cause) const override;

 private:
  Deadline DeadlineIn(absl::Duration time) const;
  // This is longer than a lease, since a commit may be slow while the fence is still confirmed.
  Deadline WriteDeadline() const;
  // Commits `records`, and with them deletes the entries before `first`.
  absl::Status Append(const std::vector<core::Record>& records, uint64_t first);
  // Deletes what an unfinished commit has left beyond the head, and keeps any of its writes that
  // are still on their way from taking effect.
  absl::Status DropUncommitted();
  // Runs `txn` behind the fence. It also writes `head`, unless that is null.
  absl::Status Write(api::TxnRequest txn, Head* head);
  // Fails unless `control` shows this store as the active one, with every commit that it has made.
  absl::Status CheckControl(const Control& control, uint64_t last) const;
  bool history_is_due() const;
  // Compacts etcd's history if the URL allows it, and otherwise warns if nobody else does.
  absl::Status LimitHistory();

  const std::shared_ptr<Client> client_;
  const Candidate self_;
  const std::function<void(const absl::Status&)> warn_;
  std::atomic<bool> cancelled_ = false;
  // The same as head_.last(), for CheckFence().
  std::atomic<uint64_t> last_;
  Head head_;
  LogState state_;
  bool may_have_uncommitted_ = true;
  // etcd's revision at the latest write, and at the latest LimitHistory().
  int64_t revision_ = 0;
  int64_t history_revision_ = 0;
  uint64_t bytes_since_cleaning_ = 0;
  uint64_t bytes_of_history_ = 0;
};

}  // namespace muster::etcd
