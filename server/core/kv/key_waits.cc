#include "server/core/kv/key_waits.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"
#include "proto/describe.h"
#include "proto/operations.h"
#include "proto/problem.h"
#include "server/core/sessions/progress_notifier.h"

namespace muster::core {
namespace {

constexpr int kMissingKeysMax = 100;
constexpr size_t kNamedKeysMax = 10;
constexpr size_t kDescribedWaitsMax = 50;
constexpr size_t kWaitsNotifiedAtOnceMax = 256;

// A large reply is kept this long, because a job's ranks often ask for the same keys at about the
// same time.
constexpr absl::Duration kReplySharing = absl::Seconds(1);

}  // namespace

struct KeyWaits::Wait {
  Wait(Call waiting_call, Quota& quota) : call(std::move(waiting_call)), reservation(quota) {}

  Call call;
  Reservation reservation;
  std::vector<std::string> keys;
  KeyView view;
  bool wants_values = false;
  // The key being listened for.
  size_t cursor = 0;
  std::string waiting;
  std::optional<KeySpace::Listener> listener;
  std::optional<ProgressNotifier> notifier;
  Timer deadline;
};

KeyWaits::KeyWaits(Context& context, std::string job, KeySpace& keys,
                   std::function<void(v1::Problem&)> add_failed_members)
    : context_(context),
      job_(std::move(job)),
      keys_(keys),
      add_failed_members_(std::move(add_failed_members)) {}

KeyWaits::~KeyWaits() = default;

void KeyWaits::Await(const Call& call, KeyView view, const v1::Request& request) {
  const auto& keys = (request.has_get() ? request.get() : request.wait()).keys();
  const uint64_t id = ++wait_serial_;
  auto owned = std::make_unique<Wait>(call, keys_.quota());
  Wait& wait = *owned;
  wait.keys.assign(keys.begin(), keys.end());
  wait.view = std::move(view);
  wait.wants_values = request.has_get();
  if (Advance(id, wait)) return;

  uint64_t bytes = 0;
  for (const std::string& key : keys) bytes += sizeof(std::string) + key.size();
  if (const auto room = keys_.quota().CheckFits(BytesIfLarge(bytes)); !room.ok()) {
    return call.Fail(room);
  }
  wait.reservation.Set(bytes);
  waits_.emplace(id, std::move(owned));
  call.StartWaiting({&wait.waiting, [this, id] { waits_.erase(id); }});
  const absl::Duration timeout = TimeoutOf(request);
  wait.deadline = context_.timers.At(call.started() + timeout, [this, id, &wait, timeout] {
    v1::Problem problem = Describe(wait, " timed out after " + DescribeDuration(timeout));
    problem.set_code(v1::Problem::TIMED_OUT);
    if (problem.hint().empty()) {
      problem.set_hint(absl::StrCat("`muster list --job ", Printable(ShellWord(job_)),
                                    "` shows the keys that exist"));
    }
    wait.call.Fail(std::move(problem));
    waits_.erase(id);
  });
  wait.notifier.emplace(
      context_,
      [this, &wait] {
        return Describe(wait, " has lasted " + DescribeDuration(wait.notifier->waited()));
      },
      [&wait](const SharedReply& progress) {
        wait.call.Report(progress);
        return 1;
      });
}

bool KeyWaits::Advance(uint64_t id, Wait& wait) {
  // Look at every key once, starting from the cursor. Keys that are set in order then cost one
  // lookup each, and a key that was deleted in the meantime is still noticed.
  for (size_t seen = 0; seen < wait.keys.size(); ++seen) {
    const std::string& key = wait.keys[wait.cursor];
    if (wait.view.Find(keys_, key) == nullptr) {
      wait.waiting = "for key " + Quoted(key);
      wait.listener.emplace(keys_, key, [this, id, &wait] {
        if (Advance(id, wait)) waits_.erase(id);
      });
      return false;
    }
    wait.cursor = (wait.cursor + 1) % wait.keys.size();
  }
  if (wait.wants_values) {
    AnswerWithValues(wait);
  } else {
    wait.call.Succeed();
  }
  return true;
}

void KeyWaits::AnswerWithValues(const Wait& wait) {
  if (shared_ && shared_->version == keys_.version() && shared_->keys == wait.keys) {
    return wait.call.Answer(shared_->reply);
  }
  size_t bytes = 0;
  for (const std::string& key : wait.keys) bytes += keys_.Find(key)->size();
  if (const uint64_t limit = context_.options.reply_bytes_max(); bytes > limit) {
    return wait.call.Fail(ReplyTooLarge(limit, "get fewer keys at a time"));
  }
  const uint64_t counted = BytesIfLarge(bytes);
  if (counted > 0) shared_.reset();
  if (const uint64_t limit = context_.options.limits.bytes;
      *context_.reply_bytes + counted > limit) {
    return wait.call.Fail(MakeProblem(
        v1::Problem::LIMIT,
        "the replies on their way would pass the store's limit of " + FormatBytes(limit), {},
        "try again, or raise `muster serve --max-bytes`"));
  }
  *context_.reply_bytes += counted;
  const std::shared_ptr<v1::Reply> reply(new v1::Reply,
                                         [total = context_.reply_bytes, counted](v1::Reply* sent) {
                                           *total -= counted;
                                           delete sent;
                                         });
  for (const std::string& key : wait.keys) reply->add_values(*keys_.Find(key));
  if (counted > 0) {
    shared_ = {keys_.version(), wait.keys, reply,
               context_.After(kReplySharing, [this] { shared_.reset(); })};
  }
  wait.call.Answer(reply);
}

v1::Problem KeyWaits::Describe(const Wait& wait, const std::string& outcome) const {
  v1::Problem problem;
  std::vector<std::string> named;
  size_t missing = 0;
  std::optional<v1::Problem> hidden;
  for (const std::string& key : wait.keys) {
    if (wait.view.Find(keys_, key) != nullptr) continue;
    if (!hidden && wait.view.Hides(keys_, key)) hidden = ExplainHiddenKey(keys_, key);
    if (++missing <= kNamedKeysMax) named.push_back(Quoted(key));
    if (problem.missing_keys_size() < kMissingKeysMax) problem.add_missing_keys(key);
  }
  const bool single = wait.keys.size() == 1;
  problem.set_message(absl::StrCat("the wait for ",
                                   single ? "key " + named[0] : Count(wait.keys.size(), "key"),
                                   " in job ", Quoted(job_), outcome));
  if (!single) {
    if (missing > named.size())
      named.push_back(absl::StrCat("and ", missing - named.size(), " more"));
    problem.add_notes("not set: " + absl::StrJoin(named, ", "));
  }
  if (hidden) {
    problem.add_notes(hidden->message());
    problem.set_hint(hidden->hint());
  }
  if (keys_.size() == 0) problem.add_notes("the job has no keys at all");
  add_failed_members_(problem);
  return problem;
}

void KeyWaits::NotifyNow() {
  if (waits_.size() > kWaitsNotifiedAtOnceMax) return;
  for (const auto& [id, wait] : waits_) wait->notifier->NotifyNow();
}

void KeyWaits::FailAll(const v1::Problem& problem) {
  const SharedReply reply = ErrorReply(problem);
  for (const auto& [id, wait] : waits_) wait->call.Answer(reply);
  waits_.clear();
}

std::vector<v1::Problem> KeyWaits::DescribeWaits() const {
  std::map<std::string, std::vector<const Wait*>> by_key;
  for (const auto& [id, wait] : waits_) by_key[wait->keys[wait->cursor]].push_back(wait.get());
  std::vector<v1::Problem> descriptions;
  for (const auto& [key, waits] : by_key) {
    if (descriptions.size() == kDescribedWaitsMax) break;
    const Wait& oldest = *waits.front();
    v1::Problem& problem = descriptions.emplace_back(
        Describe(oldest, " has lasted " + DescribeDuration(oldest.notifier->waited())));
    problem.add_notes(absl::StrCat(
        "waiting: ", muster::Describe(oldest.call.session()->process()),
        waits.size() > 1 ? absl::StrCat(", and ", Count(waits.size() - 1, "other")) : ""));
  }
  return descriptions;
}

v1::Problem ReplyTooLarge(uint64_t limit, std::string hint) {
  return MakeProblem(v1::Problem::LIMIT, "the reply would pass the limit of " + FormatBytes(limit),
                     {}, std::move(hint));
}

void KeyWaits::CheckInvariants(Invariants& invariants) const {
  for (const auto& [id, wait] : waits_) {
    invariants.AddWaiter(wait->call.key(), wait->deadline);
    invariants.AddReservation(wait->reservation);
    invariants.Require(
        wait->listener && wait->view.Find(keys_, wait->keys[wait->cursor]) == nullptr,
        "a call still waits for a key that has been set");
  }
}

}  // namespace muster::core
