#include "server/copy_state.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "server/core/store.h"
#include "server/etcd/election.h"
#include "server/storage/folder_storage.h"

namespace muster {
namespace {

using Records = std::vector<core::Record>;

std::string NameOf(const StatePlace& place) {
  const auto* url = std::get_if<etcd::Url>(&place);
  return url != nullptr ? url->ToString() : Quoted(std::get<std::string>(place));
}

absl::Status IsTaken(const std::string& name) {
  return Error(absl::StatusCode::kFailedPrecondition, name + " holds a store's state already")
      .Hint("nothing was changed; copy to a new folder or prefix");
}

etcd::NextDeadline DeadlinesFor(const etcd::Url& url) {
  return [timeout = url.timeout] { return Deadline{Now() + timeout}; };
}

absl::StatusOr<Records> Read(const std::string& folder) {
  // Opening the folder would create it.
  if (std::error_code error; !std::filesystem::exists(folder, error) && !error) return Records();
  if (access(folder.c_str(), W_OK) != 0) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 absl::StrCat("cannot lock ", Quoted(folder), ": ", ErrnoText(errno)))
        .Hint("run this as the store's user, or on a copy of the folder that you may write to");
  }
  MUSTER_ASSIGN_OR_RETURN(const auto storage, FolderStorage::Open(folder));
  return storage->ReadAll();
}

absl::StatusOr<Records> Read(const etcd::Url& url) {
  MUSTER_ASSIGN_OR_RETURN(const auto client, etcd::Client::Create(url));
  etcd::LogReader reader;
  MUSTER_RETURN_IF_ERROR(reader.CatchUp(*client, DeadlinesFor(url)).status());
  return reader.TakeState().TakeRecords();
}

absl::Status Write(const std::string& folder, const Records& records) {
  MUSTER_ASSIGN_OR_RETURN(const auto storage, FolderStorage::Open(folder));
  return storage->has_state() ? IsTaken(Quoted(folder)) : storage->CommitCopy(records);
}

absl::Status Write(const etcd::Url& url, const Records& records) {
  MUSTER_ASSIGN_OR_RETURN(const auto client, etcd::Client::Create(url));
  MUSTER_ASSIGN_OR_RETURN(const etcd::Control control,
                          etcd::ReadControl(*client, DeadlinesFor(url)()));
  if (control.head.last() > 0) return IsTaken(url.ToString());
  etcd::Candidate self;
  self.set_name(absl::StrCat("`muster copy-state` on ", HostName()));
  etcd::Election election(client, self, [](const absl::Status& /*warning*/) {});
  MUSTER_ASSIGN_OR_RETURN(const auto storage, election.TryToWin(DeadlinesFor(url)));
  if (storage == nullptr) {
    return etcd::Refusal(url, election.view().active() + " is using it")
        .Hint("if that was interrupted, try again once its lease has ended");
  }
  MUSTER_ASSIGN_OR_RETURN(const Records present, storage->ReadAll());
  return present.empty() ? storage->Commit(records) : IsTaken(url.ToString());
}

}  // namespace

absl::StatusOr<CopiedState> CopyState(const StatePlace& from, const StatePlace& to) {
  MUSTER_ASSIGN_OR_RETURN(const Records records,
                          std::visit([](const auto& place) { return Read(place); }, from));
  if (records.empty()) {
    return Error(absl::StatusCode::kFailedPrecondition, NameOf(from) + " holds no store's state")
        .Hint("give what the store had as its --state");
  }
  CopiedState copied;
  {
    // A copy that no store could load would be no backup.
    const absl::StatusOr<core::Store> store =
        core::Store::Load({.store_id = "", .durable = true}, records, Now());
    if (!store.ok()) {
      return Error(absl::StatusCode::kFailedPrecondition, NameOf(from) + " holds a damaged state")
          .Note(Printable(store.status().message()));
    }
    for (const core::JobSummary& job : store->Summarise()) {
      ++copied.jobs;
      copied.keys += job.keys;
    }
  }
  MUSTER_RETURN_IF_ERROR(
      std::visit([&records](const auto& place) { return Write(place, records); }, to));
  return copied;
}

}  // namespace muster
