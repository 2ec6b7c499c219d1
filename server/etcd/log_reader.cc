#include "server/etcd/log_reader.h"

#include <zlib.h>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"

namespace muster::etcd {
namespace {

// By default etcd takes 1.5 MiB in a request.
constexpr size_t kPieceBytes = size_t{512} << 10;
constexpr uint32_t kPiecesPerRead = 64;
// The log can be cleaned and compacted under a reader, which then tries again.
constexpr int kCatchUpTriesMax = 100;

uint32_t Checksum(const std::string& bytes) {
  return static_cast<uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace

std::vector<std::string> EncodePieces(const Entry& entry) {
  const std::string bytes = entry.SerializeAsString();
  Piece piece;
  piece.set_pieces(static_cast<uint32_t>((bytes.size() + kPieceBytes - 1) / kPieceBytes));
  piece.set_checksum(Checksum(bytes));
  std::vector<std::string> values;
  for (size_t start = 0; start < bytes.size(); start += kPieceBytes) {
    piece.set_data(bytes.substr(start, kPieceBytes));
    values.push_back(piece.SerializeAsString());
  }
  return values;
}

absl::Status ReadEntries(Client& client, uint64_t first, uint64_t end, int64_t revision,
                         const NextDeadline& deadline,
                         const std::function<bool(uint64_t number, Entry)>& visit) {
  const Url& url = client.url();
  uint64_t number = first;
  uint32_t pieces_read = 0;
  std::string bytes;
  const auto damaged = [&](absl::string_view how) {
    return Damaged(url, absl::StrCat("the key ", Quoted(PieceKey(url, number, pieces_read)), how));
  };
  while (number < end) {
    api::RangeRequest request;
    request.set_key(PieceKey(url, number, pieces_read));
    // etcd counts every key in the range, whatever the limit, so the range is short too.
    request.set_end(PieceKey(url, std::min(end, number + kPiecesPerRead)));
    request.set_limit(kPiecesPerRead);
    request.set_revision(revision);
    MUSTER_ASSIGN_OR_RETURN(const api::RangeResponse page, client.Range(request, deadline()));
    if (page.found().empty()) return damaged(" is missing");
    for (const api::KeyValue& found : page.found()) {
      if (found.key() != PieceKey(url, number, pieces_read)) return damaged(" is missing");
      Piece piece;
      if (!piece.ParseFromString(found.value())) return damaged(" cannot be decoded");
      bytes += piece.data();
      if (pieces_read + 1 < piece.pieces()) {
        ++pieces_read;
        continue;
      }
      Entry entry;
      if (bytes.empty() || Checksum(bytes) != piece.checksum() || !entry.ParseFromString(bytes)) {
        return damaged(" fails its checksum");
      }
      bytes.clear();
      pieces_read = 0;
      if (!visit(number++, std::move(entry))) return absl::OkStatus();
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Control> LogReader::CatchUp(Client& client, const NextDeadline& deadline) {
  for (int tries = 0; tries < kCatchUpTriesMax; ++tries) {
    absl::StatusOr<Control> control = ReadControl(client, deadline());
    if (absl::IsOutOfRange(control.status())) continue;
    if (!control.ok()) return control;
    const Head& head = control->head;
    if (!control->exists || state_.last_id() == 0 || state_.next() < head.first() ||
        state_.first() > head.first() || state_.next() > head.last() + 1) {
      state_ = LogState(std::max<uint64_t>(head.first(), 1));
    }
    const bool is_from_start = state_.last_id() == 0;
    const absl::StatusOr<bool> continues = ReadTo(client, *control, deadline);
    if (absl::IsOutOfRange(continues.status())) continue;
    if (!continues.ok()) return continues.status();
    if (*continues) return control;
    if (is_from_start) return Damaged(client.url(), "its entries do not follow each other");
    state_ = LogState();
  }
  return Error(absl::StatusCode::kUnavailable,
               absl::StrCat("the state in ", client.url().ToString(),
                            " changes faster than it can be read"));
}

absl::StatusOr<bool> LogReader::ReadTo(Client& client, const Control& control,
                                       const NextDeadline& deadline) {
  const Head& head = control.head;
  bool follows = true;
  MUSTER_RETURN_IF_ERROR(ReadEntries(client, state_.next(), head.last() + 1, control.revision,
                                     deadline, [&](uint64_t /*number*/, Entry entry) {
                                       follows = state_.last_id() == 0 ||
                                                 entry.previous_id() == state_.last_id();
                                       if (follows) state_.Apply(std::move(entry));
                                       return follows;
                                     }));
  if (!follows || state_.last_id() != head.last_id() || state_.HasLiveRecordsBefore(head.first())) {
    return false;
  }
  state_.DropBefore(head.first());
  return true;
}

}  // namespace muster::etcd
