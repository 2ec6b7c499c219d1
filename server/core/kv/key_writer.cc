#include "server/core/kv/key_writer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"

namespace muster::core {

namespace {

std::string KeptName(const KeySpace& keys, absl::string_view key) {
  return absl::StrCat("muster/earlier/", keys.WriterOf(key), "/", key);
}

}  // namespace

uint64_t KeyWriter::Growth(absl::string_view key, size_t value_bytes) const {
  return view_.Hides(keys_, key) ? kKeyOverheadBytes + KeptName(keys_, key).size() + value_bytes
                                 : keys_.Growth(key, value_bytes);
}

absl::Status KeyWriter::CheckFits(uint64_t growth, size_t reply_bytes) const {
  return keys_.quota().CheckFits(std::max(growth, BytesIfLarge(reply_bytes)));
}

void KeyWriter::Update(absl::string_view key, absl::FunctionRef<void()> change) {
  const bool belongs_to_attempt =
      !view_.attempt.empty() && (keys_.Find(key) == nullptr || !keys_.WriterOf(key).empty());
  KeepIfHidden(key);
  change();
  if (belongs_to_attempt) keys_.SetWriter(key, view_.attempt);
  keys_.Announce(key);
}

void KeyWriter::Replace(absl::string_view key, std::string value) {
  keys_.Put(key, std::move(value));
  keys_.SetWriter(key, view_.attempt);
}

void KeyWriter::KeepIfHidden(absl::string_view key) {
  if (!view_.Hides(keys_, key)) return;
  const std::string kept = KeptName(keys_, key);
  const std::string writer(keys_.WriterOf(key));
  keys_.Put(kept, *keys_.Find(key));
  keys_.SetWriter(kept, writer);
  keys_.Erase(key);
}

void KeyWriter::NoteHiddenKeys(absl::Span<const absl::string_view> keys) {
  for (const absl::string_view key : keys) {
    if (!view_.Hides(keys_, key)) continue;
    warning_ = ExplainHiddenKey(keys_, key);
    kept_name_ = KeptName(keys_, key);
    return;
  }
}

void KeyWriter::AddWarning(v1::Reply& reply) {
  if (!warning_) return;
  if (keys_.Find(kept_name_) != nullptr) {
    warning_->add_notes("its value is kept in key " + Quoted(kept_name_));
  }
  *reply.mutable_warning() = *std::exchange(warning_, std::nullopt);
}

}  // namespace muster::core
