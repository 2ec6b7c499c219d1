// Tests that FolderStorage keeps every commit through a power loss, recognises a full disk, and
// refuses a folder that is damaged or is not its own without changing it.
#include "server/storage/folder_storage.h"
#include "base/file_io.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "absl/strings/str_cat.h"

namespace {

namespace fs = std::filesystem;

// While this is set, each file that is synced is copied into this folder. The folder therefore
// holds what would survive a power loss.
fs::path synced_folder;
// While this is set, every sync fails with this errno, as on NFS, which accepts writes that it
// cannot keep.
int sync_error = 0;

int Sync(int fd) {
  if (sync_error != 0) {
    errno = sync_error;
    return -1;
  }
  const fs::path file = fs::read_symlink("/proc/self/fd/" + std::to_string(fd));
  if (!synced_folder.empty() && fs::is_regular_file(file)) {
    fs::copy_file(file, synced_folder / file.filename(), fs::copy_options::overwrite_existing);
  } else if (!synced_folder.empty() && fs::is_directory(file)) {
    // Syncing a folder makes the deletions in it durable.
    for (const auto& copy : fs::directory_iterator(synced_folder)) {
      if (!fs::exists(file / copy.path().filename())) fs::remove(copy);
    }
  }
  return static_cast<int>(syscall(SYS_fsync, fd));
}

}  // namespace

// These replace the C library's functions, for SQLite too.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int fsync(int fd) { return Sync(fd); }
extern "C" int fdatasync(int fd) { return Sync(fd); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace muster {
namespace {

using testing::HasSubstr;
using Contents = std::map<std::string, std::string>;

class StorageTest : public testing::Test {
 protected:
  StorageTest() { fs::create_directories(root_); }
  ~StorageTest() override {
    synced_folder.clear();
    sync_error = 0;
    fs::remove_all(root_);
  }

  fs::path Folder(const std::string& name) const { return root_ / name; }

  // Commits a few random changes, and applies them to `contents` too.
  void CommitRandomChanges(FolderStorage& storage, Contents& contents) {
    std::vector<core::Record> records;
    for (uint64_t i = 0; i <= random_() % 4; ++i) {
      const std::string key = absl::StrCat(std::string(1, '\0'), "key", random_() % 20);
      std::optional<std::string> value;
      contents.erase(key);
      if (random_() % 5 != 0) {
        value = contents[key] = std::string(random_() % 3 * 5000, static_cast<char>(random_()));
      }
      records.push_back({{core::RecordKind::kKey, "job", key}, value});
    }
    ASSERT_EQ(storage.Commit(records), absl::OkStatus());
  }

  static absl::StatusOr<Contents> Read(const fs::path& folder) {
    const auto storage = FolderStorage::Open(folder);
    if (!storage.ok()) return storage.status();
    const auto records = (*storage)->ReadAll();
    if (!records.ok()) return records.status();
    Contents contents;
    for (const core::Record& record : *records)
      contents[record.id.name] = record.value.value_or("");
    return contents;
  }

  static Contents Files(const fs::path& folder) {
    Contents files;
    for (const auto& file : fs::directory_iterator(folder)) {
      files[file.path().filename()] = ReadFile(file.path()).value();
    }
    return files;
  }

  // Makes 30 commits, and returns a copy of the folder taken while it is still open, which is what
  // kill -9 leaves. The original is then closed cleanly, and stays as NAME-live.
  fs::path CopyAsIfCrashed(const std::string& name, Contents& contents) {
    const auto storage = FolderStorage::Open(Folder(name + "-live")).value();
    for (int i = 0; i < 30; ++i) CommitRandomChanges(*storage, contents);
    fs::copy(Folder(name + "-live"), Folder(name));
    return Folder(name);
  }

  static void ExpectRefusedUntouched(const fs::path& folder, const std::string& cause) {
    const Contents before = Files(folder);
    EXPECT_THAT(std::string(Read(folder).status().message()), HasSubstr(cause));
    EXPECT_TRUE(Files(folder) == before);
  }

  static void FlipBit(const fs::path& file, size_t offset) {
    std::string bytes = ReadFile(file).value();
    bytes.at(offset) ^= 0x10;
    std::ofstream(file, std::ios::binary) << bytes;
  }

  uint64_t RandomBelow(uint64_t bound) { return random_() % bound; }

 private:
  const fs::path root_ = fs::path(testing::TempDir()) / absl::StrCat("storage-test-", getpid());
  std::mt19937_64 random_{1};
};

TEST_F(StorageTest, EveryCommitSurvivesTheLossOfAllThatWasNotSynced) {
  fs::create_directory(synced_folder = Folder("platters"));
  const auto storage = FolderStorage::Open(Folder("live")).value();
  Contents contents;
  for (int i = 0; i < 200; ++i) {
    CommitRandomChanges(*storage, contents);
    // RegainSpace() copies the write-ahead log into the main file.
    if (i == 100) {
      ASSERT_TRUE(storage->RegainSpace());
    }
    if (i % 10 != 1) continue;
    const fs::path synced = std::exchange(synced_folder, {});
    fs::remove_all(Folder("after"));
    fs::copy(synced, Folder("after"));
    ASSERT_TRUE(Read(Folder("after")).value() == contents) << "commit " << i;
    synced_folder = synced;
  }
}

TEST_F(StorageTest, NoKeyOutlivesATombstoneWhereverACrashStopsThePurge) {
  constexpr auto kKey = core::RecordKind::kKey;
  const core::Record tombstone = {{core::RecordKind::kTombstone, "job", ""}, ""};
  auto storage = FolderStorage::Open(Folder("live")).value();
  const Contents others = {{"neighbour's", "v"}, {"port", "v"}};
  ASSERT_EQ(storage->Commit({{{kKey, "job2", "neighbour's"}, "v"},
                             {{core::RecordKind::kPort, "job", "port"}, "v"}}),
            absl::OkStatus());
  std::vector<core::Record> old_keys;
  old_keys.reserve(1800);
  for (size_t i = 0; i < 1800; ++i) {
    old_keys.push_back({{core::kKeyRecordKinds.at(i % 3), "job", absl::StrCat(i)}, "old"});
  }
  ASSERT_EQ(storage->Commit(old_keys), absl::OkStatus());
  Contents contents;
  int slices = 0;
  for (; slices == 0 || storage->needs_cleaning(); ++slices) {
    ASSERT_LT(slices, 100);
    // Each commit uses the name of an old key again. The second tombstone interrupts the purge.
    const std::string key = absl::StrCat(999 - 3 * slices);
    std::vector<core::Record> records = {{{kKey, "job", key}, "new"}};
    if (slices == 0 || slices == 3) {
      records.push_back(tombstone);
      contents = others;
    }
    contents[key] = "new";
    ASSERT_EQ(storage->Commit(records), absl::OkStatus());
    if (slices == 5) {
      storage.reset();
      storage = FolderStorage::Open(Folder("live")).value();
      ASSERT_EQ(storage->Commit({}), absl::OkStatus());
    }
    if (slices == 1) {
      sync_error = ENOSPC;
      ASSERT_EQ(storage->CleanSlice(false).code(), absl::StatusCode::kResourceExhausted);
      sync_error = 0;
    }
    ASSERT_EQ(storage->CleanSlice(/*disk_is_full=*/slices % 2 == 0), absl::OkStatus());
    fs::remove_all(Folder("crashed"));
    fs::copy(Folder("live"), Folder("crashed"));
    ASSERT_TRUE(Read(Folder("crashed")).value() == contents) << "slice " << slices;
  }
  EXPECT_GT(slices, 6);
  storage.reset();
  EXPECT_EQ(
      Database::Open(Folder("live") / "muster.db")->Number("SELECT count(*) FROM records").value(),
      contents.size());
}

TEST_F(StorageTest, ATombstoneThatWasRefusedDeletesNothing) {
  const auto storage = FolderStorage::Open(Folder("live")).value();
  Contents contents;
  for (int i = 0; i < 5; ++i) CommitRandomChanges(*storage, contents);
  sync_error = ENOSPC;
  ASSERT_FALSE(storage->Commit({{{core::RecordKind::kTombstone, "job", ""}, ""}}).ok());
  sync_error = 0;
  while (storage->needs_cleaning()) ASSERT_EQ(storage->CleanSlice(true), absl::OkStatus());
  fs::copy(Folder("live"), Folder("crashed"));
  EXPECT_TRUE(Read(Folder("crashed")).value() == contents);
}

TEST_F(StorageTest, AQuotaThatSyncReportsIsAFullDiskAndTheCommitNeverComesBack) {
  const auto storage = FolderStorage::Open(Folder("live")).value();
  Contents contents;
  for (const int error : {EDQUOT, ENOSPC}) {
    for (int i = 0; i < 3; ++i) CommitRandomChanges(*storage, contents);
    sync_error = error;
    EXPECT_EQ(storage->Commit({{{core::RecordKind::kKey, "job", "refused"}, "v"}}).code(),
              absl::StatusCode::kResourceExhausted);
    sync_error = 0;
    const fs::path crashed = Folder(absl::StrCat("crashed-", error));
    fs::copy(Folder("live"), crashed);
    EXPECT_TRUE(Read(crashed).value() == contents);

    sync_error = error;
    EXPECT_FALSE(storage->RegainSpace());
    sync_error = 0;
    EXPECT_TRUE(storage->RegainSpace());
  }
}

TEST_F(StorageTest, AnotherErrorFromSyncIsNotTakenForAFullDisk) {
  const auto storage = FolderStorage::Open(Folder("live")).value();
  ASSERT_EQ(storage->Commit({}), absl::OkStatus());
  sync_error = EDQUOT;
  ASSERT_EQ(storage->Commit({}).code(), absl::StatusCode::kResourceExhausted);
  sync_error = EIO;
  EXPECT_EQ(storage->Commit({}).code(), absl::StatusCode::kInternal);
}

TEST_F(StorageTest, ADatabaseAtTheLimitOnFileSizeIsNotSaidToHaveRoom) {
  const auto storage = FolderStorage::Open(Folder("live")).value();
  signal(SIGXFSZ, SIG_IGN);
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  // The limit is larger than the reserve, so only the database runs into it.
  const rlimit limit = {rlim_t{6} << 20, original.rlim_max};
  setrlimit(RLIMIT_FSIZE, &limit);
  absl::Status status;
  for (int i = 0; i < 1000 && status.ok(); ++i) {
    status = storage->Commit(
        {{{core::RecordKind::kKey, "job", absl::StrCat(i)}, std::string(50'000, 'v')}});
  }
  const bool had_room = storage->RegainSpace();
  setrlimit(RLIMIT_FSIZE, &original);
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_FALSE(had_room);
  EXPECT_TRUE(storage->RegainSpace());
}

TEST_F(StorageTest, ASecondUserOfTheFolderIsRefused) {
  const auto storage = FolderStorage::Open(Folder("live")).value();
  ASSERT_EQ(storage->Commit({}), absl::OkStatus());
  ExpectRefusedUntouched(Folder("live"), absl::StrCat("that store is pid ", getpid()));
}

TEST_F(StorageTest, ANewerFormatIsRefused) {
  ASSERT_EQ(FolderStorage::Open(Folder("newer")).value()->Commit({}), absl::OkStatus());
  ASSERT_EQ(Database::Open(Folder("newer") / "muster.db")->Run("PRAGMA user_version = 4"),
            absl::OkStatus());
  ExpectRefusedUntouched(Folder("newer"), "it has format 4, and this muster knows 3");
}

TEST_F(StorageTest, AnotherProgramsDatabaseIsRefused) {
  fs::create_directory(Folder("other"));
  ASSERT_EQ(Database::Open(Folder("other") / "muster.db")->Run("CREATE TABLE cats (name)"),
            absl::OkStatus());
  ExpectRefusedUntouched(Folder("other"), "another program's database");
}

TEST_F(StorageTest, ALogThatIsMissingOrCutShortIsNoticed) {
  Contents contents;
  fs::remove(CopyAsIfCrashed("missing", contents) / "muster.db-wal");
  ExpectRefusedUntouched(Folder("missing"), "it holds 1 of 30 commits");
  fs::resize_file(CopyAsIfCrashed("short", contents) / "muster.db-wal", 100'000);
  ExpectRefusedUntouched(Folder("short"), "of 30 commits");
  fs::resize_file(CopyAsIfCrashed("empty", contents) / "muster.db", 0);
  ExpectRefusedUntouched(Folder("empty"), "muster.db is missing or empty");
}

TEST_F(StorageTest, AFlippedBitIsRefusedOrHarmless) {
  Contents contents;
  const fs::path crashed = CopyAsIfCrashed("sound", contents);
  int refusals = 0;
  for (int i = 0; i < 200; ++i) {
    const bool in_log = i % 2 == 0;
    const fs::path folder = Folder("flipped");
    fs::remove_all(folder);
    fs::copy(in_log ? crashed : Folder("sound-live"), folder);
    const fs::path file = folder / (in_log ? "muster.db-wal" : "muster.db");
    FlipBit(file, RandomBelow(fs::file_size(file)));
    const Contents before = Files(folder);
    const absl::StatusOr<Contents> read = Read(folder);
    refusals += read.ok() ? 0 : 1;
    ASSERT_TRUE(read.ok() ? *read == contents : Files(folder) == before) << "flip " << i;
  }
  EXPECT_GT(refusals, 100);
}

}  // namespace
}  // namespace muster
