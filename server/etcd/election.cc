#include "server/etcd/election.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "proto/messages.h"

namespace muster::etcd {

Election::Election(std::shared_ptr<Client> client, Candidate self,
                   std::function<void(const absl::Status&)> warn)
    : client_(std::move(client)), warn_(std::move(warn)), self_(std::move(self)) {
  view_.set_state(client_->url().ToString());
  *view_.mutable_lease() = ToProto(client_->url().lease);
}

absl::StatusOr<std::unique_ptr<LogStorage>> Election::TryToWin(const NextDeadline& deadline) {
  const Url& url = client_->url();
  MUSTER_ASSIGN_OR_RETURN(Control control, Follow(deadline));
  if (control.active) MUSTER_RETURN_IF_ERROR(CheckSameAccess(*control.active));
  MUSTER_RETURN_IF_ERROR(Register(control, deadline));
  if (!control.active) {
    api::TxnRequest txn;
    RequireAbsent(txn, ActiveKey(url));
    AddPut(txn, ActiveKey(url), self_.SerializeAsString(), self_.lease());
    MUSTER_RETURN_IF_ERROR(client_->Txn(txn, deadline()).status());
    // This shows who has won, and reads the last commits of the store before.
    MUSTER_ASSIGN_OR_RETURN(control, Follow(deadline));
  }
  if (!control.active || control.active->lease() != self_.lease()) return nullptr;
  return std::make_unique<LogStorage>(client_, self_, control.head, reader_.TakeState(), warn_);
}

absl::Status Election::CheckSameAccess(const Candidate& active) const {
  // `muster copy-state` has no token, and no clients.
  if (active.token_id().empty() || self_.token_id().empty()) return absl::OkStatus();
  const bool has_same_token = active.token_id() == self_.token_id();
  if (has_same_token && active.tls() == self_.tls()) return absl::OkStatus();
  return Refusal(client_->url(),
                 has_same_token ? "this store and the active one differ in whether they use TLS"
                                : "the active store has another token")
      .Note(absl::StrCat("that store is ", Printable(active.name()),
                         ", and its clients could not use this one"))
      .Hint("give every store the same --token-file and TLS; to change those, stop them all first");
}

absl::StatusOr<Control> Election::Follow(const NextDeadline& deadline) {
  MUSTER_ASSIGN_OR_RETURN(Control control, reader_.CatchUp(*client_, deadline));
  if (!control.exists) {
    MUSTER_RETURN_IF_ERROR(CreateState(*client_, deadline()));
    MUSTER_ASSIGN_OR_RETURN(control, reader_.CatchUp(*client_, deadline));
    if (!control.exists) return absl::UnavailableError("its keys in etcd are being deleted");
  }
  UpdateView(control);
  return control;
}

absl::Status Election::Register(const Control& control, const NextDeadline& deadline) {
  if (lease_ != nullptr &&
      std::ranges::count(control.stores, lease_->id(), &Candidate::lease) > 0) {
    return absl::OkStatus();
  }
  lease_.reset();
  MUSTER_ASSIGN_OR_RETURN(lease_, Lease::Grant(client_, deadline()));
  self_.set_lease(lease_->id());
  api::TxnRequest txn;
  AddPut(txn, StoreKey(client_->url(), self_.lease()), self_.SerializeAsString(), self_.lease());
  return client_->Txn(txn, deadline()).status();
}

absl::Status Election::Refresh(const Deadline& deadline) {
  MUSTER_ASSIGN_OR_RETURN(const Control control, ReadControl(*client_, deadline));
  UpdateView(control);
  return absl::OkStatus();
}

void Election::UpdateView(const Control& control) {
  const Candidate active = control.active.value_or(Candidate());
  view_.set_prefix_id(control.head.prefix_id());
  view_.set_active(Printable(active.name()));
  // A store that has restarted has two keys until its old lease ends.
  std::set<std::string> standbys;
  for (const Candidate& store : control.stores) {
    if (store.lease() != active.lease()) standbys.insert(Printable(store.name()));
  }
  view_.mutable_standbys()->Assign(standbys.begin(), standbys.end());
}

}  // namespace muster::etcd
