#include "launcher/agent/store_contact.h"

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

// An outage of the store that is shorter than this is not worth a warning.
constexpr absl::Duration kOutageWarningDelay = absl::Seconds(1);
// The store's news counts as stale once its answer is this late.
constexpr absl::Duration kLateAnswer = absl::Seconds(1);
// How long a node that hosts the store has to come back once its port refuses calls.
constexpr absl::Duration kHostReturnTime = absl::Seconds(3);

}  // namespace

void StoreContact::On(const StoreConnected& connected) {
  has_new_session_ = has_new_session_ || (connected.is_new_session && answered_at_);
  if (answered_at_) reconnected_at_ = context_.now;
  connected_ = true;
  is_hosted_here_ = connected.is_hosted_here;
  addresses_ = connected.addresses;
  local_address_ = connected.local_address;
  address_ = connected.store_address;
  failover_time_ = connected.failover_time;
  outage_ = refusal_ = absl::OkStatus();
  answered_at_ = context_.now;
  answer_due_ = absl::InfiniteFuture();
}

void StoreContact::On(const StoreDisconnected& disconnected) {
  if (std::exchange(connected_, false)) lost_at_ = context_.now;
  if (!unserved_since_) unserved_since_ = context_.now;
  outage_ = disconnected.reason;
  refusal_ = absl::IsUnavailable(outage_) ? absl::OkStatus() : outage_;
}

uint64_t StoreContact::Call(v1::Request request, absl::Time deadline) {
  const uint64_t id = context_.NewId();
  context_.Do(CallStore{id, std::move(request), deadline});
  return id;
}

void StoreContact::NoteAnswer(const absl::Status& error) {
  answered_at_ = context_.now;
  answer_due_ = absl::InfiniteFuture();
  outage_ = error;
  if (error.ok()) unserved_since_.reset();
  if (!error.ok() && !unserved_since_) unserved_since_ = context_.now;
}

void StoreContact::NotePlacement() {
  NoteAnswer(absl::OkStatus());
  has_new_session_ = warned_ = false;
}

bool StoreContact::Answers() {
  return connected_ && !unserved_since_ && !context_.Due(answer_due_ + kLateAnswer);
}

void StoreContact::AnnounceOutages(absl::Duration lease) {
  // A store that is merely slow is not reported until a third of the lease has gone.
  const bool is_out = unserved_since_
                          ? warned_ || context_.Due(*unserved_since_ + kOutageWarningDelay)
                          : context_.Due(answer_due_ + lease / 3);
  if (is_out && !warned_) WarnOfOutage(DescribeOutage());
  if (is_out || unserved_since_) return;
  if (std::exchange(has_new_session_, false))
    context_.Info("the store had lost track of this node, which has taken its place back");
  if (std::exchange(warned_, false)) context_.Info("back in contact with the store");
}

void StoreContact::AnnounceHosting() {
  const AgentConfig& config = context_.config;
  if (!is_hosted_here_ || !config.announces_store ||
      std::exchange(announced_address_, address_) == address_)
    return;
  // This node reaches its own store on loopback, unless it is bound to one address.
  const std::string address = config.is_alone() || !config.node.bound_address().empty()
                                  ? address_
                                  : config.node.host() + address_.substr(address_.rfind(':'));
  context_.Info(absl::StrCat(
      "this node hosts the job's store; `muster history`, `logs` and `stop` reach it with --addr ",
      Printable(ShellWord(address)), " --job ", Printable(ShellWord(config.job))));
}

void StoreContact::WarnOfOutage(const Error& reason) {
  if (!unserved_since_) unserved_since_ = context_.now;
  if (!std::exchange(warned_, true)) context_.Warn(reason.headline() + "; the workers carry on");
}

bool StoreContact::IsGoneForGood(absl::Duration lease) {
  if (context_.config.store_kind != StoreKind::kHosted || !answered_at_) return false;
  if (!connected_ && Error(outage_).os_error() == ECONNREFUSED &&
      context_.Due(lost_at_ + kHostReturnTime)) {
    return true;
  }
  return !connected_ && context_.Due(*answered_at_ + lease + kHostReturnTime);
}

Error StoreContact::DescribeOutage() const {
  if (!outage_.ok()) return Error(outage_);
  if (!answered_at_) return {absl::StatusCode::kUnavailable, "cannot reach the store"};
  return Error(absl::StatusCode::kUnavailable,
               "the store has not answered for " + DescribeDuration(context_.now - *answered_at_))
      .Hint("check that its process is running and not stopped, and the network to its host");
}

NodeInfo StoreContact::DescribeNode() const {
  NodeInfo node = context_.config.node;
  for (const std::string& address : addresses_) {
    if (std::count(node.addresses().begin(), node.addresses().end(), address) == 0)
      node.add_addresses(address);
  }
  return node;
}

v1::NodeContact StoreContact::DescribeContact() const {
  v1::NodeContact contact;
  contact.set_network(context_.config.node.network());
  contact.set_address(local_address_);
  contact.set_bound_address(context_.config.node.bound_address());
  contact.set_port(context_.config.node.peer_port());
  return contact;
}

uint64_t StoreContact::SearchFor(const v1::LeaderInfo& leader, bool needs_worker_store) {
  const uint64_t id = context_.NewId();
  context_.Do(FindLeader{id, leader, needs_worker_store, address_, local_address_});
  return id;
}

}  // namespace muster::launcher
