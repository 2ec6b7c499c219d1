#include "server/core/kv/key_listings.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "base/limits.h"
#include "server/core/kv/key_waits.h"

namespace muster::core {
namespace {

// In a slice, a long key counts once more for each so many of its bytes.
constexpr size_t kKeyBytesPerStep = 128;
constexpr int kValuesPerSlice = static_cast<int>(kKeysPerSlice);

// Returns an empty reply. If it has many values when it is dropped, they are freed in slices.
std::shared_ptr<v1::Reply> NewReplyFreedInSlices(const std::weak_ptr<SlicedWork>& sliced_work) {
  const auto drop = [sliced_work](v1::Reply* dropped) {
    const std::shared_ptr<v1::Reply> reply(dropped);
    const std::shared_ptr<SlicedWork> work = sliced_work.lock();
    if (work == nullptr || reply->values_size() <= kValuesPerSlice) return;
    work->Add([reply] {
      const int count = std::min(reply->values_size(), kValuesPerSlice);
      reply->mutable_values()->DeleteSubrange(reply->values_size() - count, count);
      return reply->values_size() > 0;
    });
  };
  return {new v1::Reply, drop};
}

}  // namespace

class KeyListings::Listing {
 public:
  Listing(const Context& context, const KeySpace& keys, Call call, KeyView view, std::string prefix)
      : keys_(keys),
        call_(std::move(call)),
        view_(std::move(view)),
        prefix_(std::move(prefix)),
        next_(prefix_),
        reply_(NewReplyFreedInSlices(context.sliced_work)) {}

  const Call& call() const { return call_; }

  // Adds one slice of keys. If those were the last, it answers the call and returns true.
  bool Advance() {
    has_started_ = true;
    size_t steps = 0;
    bool finished = true;
    keys_.ForEach(std::string(next_), [&](const std::string& key) {
      if (!absl::StartsWith(key, prefix_)) return false;
      if (steps >= kKeysPerSlice) {
        next_ = key;
        finished = false;
        return false;
      }
      steps += 1 + key.size() / kKeyBytesPerStep;
      bool has_changed = false;
      while (!changed_.empty() && changed_.begin()->first <= key) {
        has_changed = changed_.begin()->first == key;
        TakeFirstChanged();
      }
      if (!has_changed && IsShown(key)) Add(key);
      return true;
    });
    while (finished && !changed_.empty()) TakeFirstChanged();
    if (bytes_ > kReplyBytesMax) {
      call_.Fail(ReplyTooLarge(kReplyBytesMax, "give a longer prefix"));
      return true;
    }
    if (finished) call_.Answer(std::move(reply_));
    return finished;
  }

  // Remembers whether `key` belongs in the listing, if the listing has yet to reach it.
  void BeforeChange(absl::string_view key) {
    if (!has_started_ || key < next_ || !absl::StartsWith(key, prefix_)) return;
    const auto [entry, is_new] = changed_.try_emplace(std::string(key));
    if (is_new) entry->second = keys_.Find(key) != nullptr && IsShown(key);
  }

 private:
  // `key` must exist. If it is the first that is hidden, the reply gets a warning.
  bool IsShown(absl::string_view key) {
    if (!view_.Hides(keys_, key)) return true;
    if (!reply_->has_warning()) *reply_->mutable_warning() = ExplainHiddenKey(keys_, key);
    return false;
  }

  void TakeFirstChanged() {
    const auto entry = changed_.extract(changed_.begin());
    if (entry.mapped()) Add(entry.key());
  }

  void Add(const std::string& key) {
    bytes_ += key.size();
    reply_->add_values(key);
  }

  const KeySpace& keys_;
  const Call call_;
  const KeyView view_;
  const std::string prefix_;
  bool has_started_ = false;
  // The key at which the next slice starts.
  std::string next_;
  // The keys that have been written since the first slice, and whether each was shown until then.
  std::map<std::string, bool> changed_;
  std::shared_ptr<v1::Reply> reply_;
  size_t bytes_ = 0;
};

KeyListings::KeyListings(Context& context, KeySpace& keys) : context_(context), keys_(keys) {}

KeyListings::~KeyListings() = default;

void KeyListings::List(const Call& call, const KeyView& view, const std::string& prefix) {
  // A short listing does not wait behind long ones.
  if (Listing(context_, keys_, call, view, prefix).Advance()) return;
  const auto entry = waiting_.insert(
      waiting_.end(), std::make_unique<Listing>(context_, keys_, call, view, prefix));
  call.StartWaiting({.withdraw = [this, entry] { waiting_.erase(entry); }, .awaits_command = true});
  if (task_handle_ != nullptr) return;
  keys_.SetBeforeChange([this](absl::string_view key) {
    if (!waiting_.empty()) waiting_.front()->BeforeChange(key);
  });
  task_handle_ = std::make_shared<KeyListings*>(this);
  context_.sliced_work->Add([handle = std::weak_ptr(task_handle_)] {
    const std::shared_ptr<KeyListings*> self = handle.lock();
    return self != nullptr && (*self)->RunSlice();
  });
}

bool KeyListings::RunSlice() {
  if (!waiting_.empty() && waiting_.front()->Advance()) waiting_.pop_front();
  if (!waiting_.empty()) return true;
  keys_.SetBeforeChange(nullptr);
  task_handle_.reset();
  return false;
}

void KeyListings::OnCleared() {
  for (const std::unique_ptr<Listing>& listing : waiting_) listing->call().Succeed();
  waiting_.clear();
}

}  // namespace muster::core
