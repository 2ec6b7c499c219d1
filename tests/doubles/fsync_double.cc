// A test double of a disk that stalls, for LD_PRELOAD.
//
// While the folder DOUBLE_STALL_FOLDER exists, fsync() and fdatasync() create the file `stalled` in
// it and do not return.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace {

int SyncAfterStall(int system_call, int fd) {
  const char* const folder = std::getenv("DOUBLE_STALL_FOLDER");
  if (folder != nullptr && access(folder, F_OK) == 0) {
    close(open((std::string(folder) + "/stalled").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    while (access(folder, F_OK) == 0) usleep(1000);
  }
  return static_cast<int>(syscall(system_call, fd));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" int fsync(int fd) { return SyncAfterStall(SYS_fsync, fd); }
extern "C" int fdatasync(int fd) { return SyncAfterStall(SYS_fdatasync, fd); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
