#include "ssh/coordinator.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/time.h"
#include "launcher/make_agent_config.h"
#include "ssh/wire_format.h"

namespace muster::ssh {
namespace {

// Once the job cannot start, other hosts get this long to fail too, so that one error names them.
constexpr absl::Duration kGatherFailuresTime = absl::Seconds(2);
// Launchers that lose a node stop their workers by themselves. With restarts left, they then wait
// for a replacement that nobody will start. They are stopped this long after the workers' time.
constexpr absl::Duration kOwnEndingTime = absl::Seconds(5);
// A launcher that works exits within kStopMargin of the workers' time, whatever holds it up.
constexpr absl::Duration kResultMargin = absl::Seconds(25);
static_assert(kResultMargin > launcher::kStopMargin);
// How long a relay gets to kill its launcher, before its connection is closed.
constexpr absl::Duration kRelayKillTime = absl::Seconds(3);
constexpr int kReportersMax = 3;

// Machines that were resumed from one snapshot differ only in their addresses.
std::vector<std::string> IdentifyHost(const Ready& ready) {
  std::vector<std::string> identity(ready.addresses().begin(), ready.addresses().end());
  identity.push_back(ready.network());
  return identity;
}

}  // namespace

Coordinator::Coordinator(const Job& job) : job_(job) {
  outcome_.hosts.resize(job.logins.size());
  for (size_t host = 0; host < job.logins.size(); ++host) open_.insert(host);
  preparing_ = open_;
}

void Coordinator::OnMessage(size_t host, const FromHost& message, absl::Time now) {
  if (!open_.contains(host)) return;
  if (message.has_ready()) OnReady(host, message.ready());
  if (message.has_probed() && marking_host_) sees_marker_[host] = !message.probed().lacks_marker();
  if (message.has_probed() && !marking_host_) choice_.AddResult(host, message.probed());
  if (message.has_result()) {
    if (!outcome_.hosts[host].result) ++results_;
    outcome_.hosts[host].result = message.result();
    StopRunning(host);
    has_success_ = has_success_ || message.result().fault().code() == 0;
    if (message.result().fault().code() != 0) OnFailure(host, now);
  }
  if (!message.has_ended()) return;
  const absl::Status status = FromFault(message.ended());
  if (status.ok()) return CloseHost(host);
  OnLost(host, has_killed_ && running_.contains(host) ? DescribeOverdue() : Error(status), now);
}

void Coordinator::OnLost(size_t host, const Error& reason, absl::Time now) {
  if (!open_.contains(host)) return;
  CloseHost(host);
  HostOutcome& outcome = outcome_.hosts[host];
  Error warning = Error(reason).During(job_.logins[host]);
  if (outcome.result) {
    actions_.emplace_back(Warn{warning.Note("its last output may be missing").Text()});
    return;
  }
  outcome.failure = reason;
  OnFailure(host, now);
  // A failure that ends the command at once is printed as its error, and one of a check in its
  // report.
  const bool is_printed_anyway = has_started_ ? outcome_.stop_signal != 0 || running_.empty()
                                              : outcome_.decisive_host.has_value();
  const bool may_succeed = has_success_ && !job_.is_check;
  if ((is_printed_anyway || outcome.was_stopped) && !may_succeed) return;
  actions_.emplace_back(
      Warn{job_.is_check ? warning.OneLine()
           : outcome_.decisive_host || has_success_
               ? warning.headline()
               : warning.Note("the job goes on without it, since enough hosts remain").Text()});
}

void Coordinator::OnSignal(int number, bool stops) {
  if (stops && outcome_.stop_signal == 0) outcome_.stop_signal = number;
  if (stops && !has_started_) CloseAll();
  if (stops || !job_.is_check) SendSignal(number);
}

std::vector<Coordinator::Action> Coordinator::Advance(absl::Time now) {
  if (!has_started_ && !is_done() && !outcome_.decisive_host && preparing_.empty())
    job_.address ? StartAtAddress() : ChooseStore(now);
  if (!has_started_ && outcome_.decisive_host && (preparing_.empty() || now >= give_up_at_))
    CloseAll();
  if (has_started_ && now >= give_up_at_ && !has_success_ && outcome_.stop_signal == 0) {
    give_up_at_ = absl::InfiniteFuture();
    for (const size_t host : running_) outcome_.hosts[host].was_stopped = true;
    SendSignal(SIGTERM);
  }
  if (has_started_) KillOverdue(now);
  return std::exchange(actions_, {});
}

void Coordinator::OnReady(size_t host, const Ready& ready) {
  if (const auto [first, is_new] = hosts_by_identity_.try_emplace(IdentifyHost(ready), host);
      !is_new) {
    const size_t other = first->second;
    outcome_.refusal = UsageError(
        absl::StrCat("--hosts names one host twice: ", Quoted(job_.logins[std::min(host, other)]),
                     " and ", Quoted(job_.logins[std::max(host, other)]), " both lead to ",
                     Printable(ready.host_name())));
    return CloseAll();
  }
  descriptions_[host] = ready;
  preparing_.erase(host);
  ready_.insert(host);
}

void Coordinator::OnFailure(size_t host, absl::Time now) {
  const size_t left = preparing_.size() + ready_.size() + running_.size();
  if (outcome_.decisive_host || (!IsTooFew(left) && host != store_host_)) return;
  outcome_.decisive_host = host;
  const std::optional<TaskResult>& result = outcome_.hosts[host].result;
  // The other launchers know of this ending, and exit once their workers have stopped.
  if (result && result->ending().last()) return;
  const bool may_have_joined = has_started_ && !job_.is_check && (!result || result->has_attempt());
  give_up_at_ = now + (may_have_joined ? job_.grace + kOwnEndingTime : kGatherFailuresTime);
}

void Coordinator::StartAtAddress() {
  if (!marking_host_ || !ready_.contains(*marking_host_)) {
    const auto marking = std::ranges::find_if(
        ready_, [this](size_t host) { return descriptions_.at(host).has_marker(); });
    // If no marker could be made, the launchers will say what is wrong with the folder. If its host
    // was lost, the marker may be gone, and the verdict is left to compare the hosts' runs.
    if (marking == ready_.end() || marking_host_) return Start({});
    marking_host_ = *marking;
    sees_marker_[*marking] = true;
    ToHost message;
    *message.mutable_probe() = descriptions_.at(*marking);
    for (const size_t host : ready_) {
      if (host != *marking) actions_.emplace_back(Send{host, message});
    }
  }
  if (sees_marker_.size() < ready_.size()) return;
  std::vector<std::string> apart;
  for (const size_t host : ready_) {
    if (!sees_marker_.contains(host)) return;
    if (!sees_marker_.at(host)) apart.push_back(job_.logins[host]);
  }
  if (apart.empty()) return Start({});
  outcome_.refusal =
      Failure(absl::StrCat("the rendezvous file ", Quoted(job_.prepare.rendezvous_file()),
                           " is not shared by all the hosts"))
          .Note(absl::StrCat(FoldHosts(apart), " cannot see a file that ",
                             job_.logins[*marking_host_], " made in its folder"))
          .Hint("give a path on a file system that all the hosts mount, or leave out --addr");
  CloseAll();
}

void Coordinator::ChooseStore(absl::Time now) {
  while (!choice_.AwaitsResults(ready_)) {
    const std::optional<size_t> candidate = choice_.NextCandidate(ready_);
    if (!candidate) {
      const std::map<size_t, std::string> endpoints = MeetAt(choice_.Best(ready_), now);
      if (!is_done() && !outcome_.decisive_host) Start(endpoints);
      return;
    }
    ToHost message;
    *message.mutable_probe() = descriptions_.at(*candidate);
    for (const size_t host : ready_) {
      if (host != candidate) actions_.emplace_back(Send{host, message});
    }
  }
}

Error Coordinator::ExplainCutOff(size_t host, const StoreChoice::Candidate& store) const {
  const std::string& login = job_.logins[store.host];
  Error error = Failure("cannot reach " + login);
  for (const std::string& failure : store.results.at(host).failures()) error.Note(failure);
  const auto& own = descriptions_.at(host).addresses();
  const auto& other = descriptions_.at(store.host).addresses();
  if (!own.empty() && std::ranges::equal(own, other)) {
    return error.Note(absl::StrCat("both have the address ", own[0], ", so they are behind NAT"))
        .Hint("training needs the host's network, as with `--network host`, or an overlay network");
  }
  const std::optional<Ip> dialled = Ip::Parse(login.substr(login.find('@') + 1));
  if (!dialled || dialled->is_loopback() || std::ranges::count(other, dialled->ToString()) > 0)
    return error.Hint("allow all TCP between the hosts");
  // Most clouds translate public addresses, and their hosts reach each other all the same.
  return error
      .Note(absl::StrCat("ssh reached it at ", dialled->ToString(),
                         ", which is not its own address, so it is behind NAT"))
      .Hint(
          "allow all TCP between the hosts' own addresses; if they share no network, training "
          "needs the host's network, as with `--network host`, or an overlay network");
}

std::map<size_t, std::string> Coordinator::MeetAt(const StoreChoice::Candidate& store,
                                                  absl::Time now) {
  const auto port = static_cast<uint16_t>(descriptions_.at(store.host).store_port());
  const bool is_majority = 2 * store.CountGroup(ready_) > ready_.size();
  std::map<size_t, std::string> endpoints;
  std::vector<size_t> cut_off;
  for (const auto& [host, result] : store.results) {
    if (!ready_.contains(host)) continue;
    if (result.address().empty()) {
      cut_off.push_back(host);
      continue;
    }
    endpoints[host] = Endpoint{result.address(), port}.ToString();
    endpoints.emplace(store.host, endpoints[host]);
  }
  for (const size_t host : cut_off) {
    Error error = ExplainCutOff(host, store);
    if (is_majority || !job_.is_check) {
      OnLost(host, error, now);
      continue;
    }
    std::vector<std::string> names;
    names.reserve(cut_off.size());
    for (const size_t other : cut_off) names.push_back(job_.logins[other]);
    outcome_.refusal = error.During(FoldHosts(names))
                           .Note("too few hosts reach each other to tell which are at fault");
    CloseAll();
    break;
  }
  store_host_ = store.host;
  return endpoints;
}

void Coordinator::Start(const std::map<size_t, std::string>& endpoints) {
  has_started_ = true;
  running_ = std::exchange(ready_, {});
  // Nobody else can join at a store of the job's own, so the nodes need not wait for more.
  const auto count = static_cast<int>(running_.size());
  const int nodes_max =
      job_.address && !job_.is_check ? job_.nodes_max : std::min(job_.nodes_max, count);
  const int nodes_min = job_.is_check ? count : job_.nodes_min;
  for (int index = 0; const size_t host : running_) {
    outcome_.hosts[host].was_started = true;
    ToHost message;
    Placement& placement = *message.mutable_start();
    placement.set_name(job_.logins[host]);
    placement.set_job(job_.name);
    const bool may_start_store = job_.address || host == store_host_;
    placement.set_token(may_start_store ? job_.store_token : job_.token);
    if (job_.address) placement.set_address(*job_.address);
    if (endpoints.contains(host)) placement.set_endpoint(endpoints.at(host));
    placement.set_hosts_store(host == store_host_);
    placement.set_nodes_min(nodes_min);
    placement.set_nodes_max(nodes_max);
    if (nodes_min == count && nodes_max == count) placement.set_node_rank(index);
    placement.set_sends_report(index++ < kReportersMax || host == store_host_);
    actions_.emplace_back(Send{host, std::move(message)});
  }
}

void Coordinator::KillOverdue(absl::Time now) {
  // One host's failure is not enough, whatever its ending says, since the others may go on.
  const bool has_failed = outcome_.decisive_host && give_up_at_ == absl::InfiniteFuture();
  // Nor is one report of a check, which may be that of a node that has lost the others.
  const bool has_finished = has_success_ && (!job_.is_check || results_ > running_.size());
  if (!ended_at_ && (has_finished || has_failed || outcome_.stop_signal != 0)) ended_at_ = now;
  if (!ended_at_) return;
  const absl::Time kill_at = *ended_at_ + job_.grace + kResultMargin;
  if (now >= kill_at && !std::exchange(has_killed_, true)) {
    for (const size_t host : running_) outcome_.hosts[host].was_stopped = false;
    SendSignal(SIGKILL);
  }
  while (now >= kill_at + kRelayKillTime && !running_.empty())
    OnLost(*running_.begin(), DescribeOverdue(), now);
}

Error Coordinator::DescribeOverdue() const {
  return Failure(absl::StrCat("its muster process had no result ",
                              DescribeDuration(job_.grace + kResultMargin),
                              " after the job's end, and was killed"));
}

void Coordinator::SendSignal(int number) {
  ToHost message;
  message.set_signal(number);
  for (const size_t host : open_) {
    // A launcher that has its result may still wait for the console, until the user stops it.
    if (running_.contains(host) || number == outcome_.stop_signal)
      actions_.emplace_back(Send{host, message});
  }
}

void Coordinator::StopRunning(size_t host) {
  if (running_.erase(host) > 0) finished_.push_back(host);
}

void Coordinator::CloseHost(size_t host) {
  for (std::set<size_t>* hosts : {&open_, &preparing_, &ready_}) hosts->erase(host);
  StopRunning(host);
  actions_.emplace_back(Close{host});
}

void Coordinator::CloseAll() {
  while (!open_.empty()) CloseHost(*open_.begin());
}

}  // namespace muster::ssh
