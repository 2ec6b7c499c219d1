#include "server/storage/tombstones.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace muster {
namespace {

using core::kKeyRecordKinds;

constexpr auto kTombstoneKind = static_cast<int64_t>(core::RecordKind::kTombstone);
// Even if each row is on a page of its own, a slice fits in the reserve of a full disk.
constexpr int64_t kRowsPerSlice = 512;
// SQLite reads all the pages of a value to delete it.
constexpr int64_t kBytesPerSlice = int64_t{8} << 20;

struct Row {
  int64_t rowid;
  std::string name;
  int64_t bytes;
};

}  // namespace

absl::StatusOr<Tombstones::Rowids> Tombstones::Read(Database& database) {
  Rowids rowids;
  MUSTER_RETURN_IF_ERROR(database.Run(
      "SELECT job, rowid FROM records WHERE kind = ?", {kTombstoneKind},
      [&](const Database::Result& row) { rowids[std::string(row.Bytes(0))] = row.Number(1); }));
  return rowids;
}

bool Tombstones::IsDead(const Rowids& tombstones, const core::RecordId& id, int64_t rowid) {
  const auto tombstone = tombstones.find(id.job);
  return tombstone != tombstones.end() && rowid < tombstone->second &&
         std::ranges::count(kKeyRecordKinds, id.kind) > 0;
}

absl::Status Tombstones::PurgeSlice(Database& database) {
  const std::string& job = cursors_.begin()->first;
  Cursor cursor = cursors_.begin()->second;
  MUSTER_RETURN_IF_ERROR(database.Run("BEGIN"));
  // This stays zero, so that no row is dead, if the tombstone's commit failed.
  int64_t tombstone = 0;
  MUSTER_RETURN_IF_ERROR(
      database.Run("SELECT rowid FROM records WHERE kind = ? AND job = ?", {kTombstoneKind, job},
                   [&tombstone](const Database::Result& row) { tombstone = row.Number(0); }));
  std::vector<Row> rows;
  MUSTER_RETURN_IF_ERROR(database.Run(
      "SELECT rowid, name, length(value) FROM records WHERE kind = ? AND job = ? AND name >= ?"
      " ORDER BY name LIMIT ?",
      {static_cast<int64_t>(kKeyRecordKinds.at(cursor.kind)), job, cursor.name, kRowsPerSlice},
      [&rows](const Database::Result& row) {
        rows.push_back({row.Number(0), std::string(row.Bytes(1)), row.Number(2)});
      }));
  int64_t bytes = 0;
  for (const Row& row : rows) {
    if (bytes >= kBytesPerSlice) break;
    cursor.name = row.name + '\0';
    if (row.rowid >= tombstone) continue;
    bytes += row.bytes;
    MUSTER_RETURN_IF_ERROR(database.Run("DELETE FROM records WHERE rowid = ?", {row.rowid}));
  }
  if (rows.empty()) cursor = {cursor.kind + 1, ""};
  const bool is_last = cursor.kind == kKeyRecordKinds.size();
  if (is_last) {
    MUSTER_RETURN_IF_ERROR(
        database.Run("DELETE FROM records WHERE kind = ? AND job = ?", {kTombstoneKind, job}));
  }
  MUSTER_RETURN_IF_ERROR(database.Run("COMMIT"));
  cursors_.begin()->second = std::move(cursor);
  if (is_last) cursors_.erase(cursors_.begin());
  return absl::OkStatus();
}

}  // namespace muster
