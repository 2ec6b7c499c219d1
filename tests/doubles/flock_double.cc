// A test double of flock() on a network file system, for LD_PRELOAD.
//
// A lock on a file excludes only the processes that have the same number in DOUBLE_LOCK_DOMAIN. So
// one number for each host imitates locks that hold only within a host, and one number for all
// imitates locks that hold everywhere. A lock on a folder is always granted, as it is to the first
// process on each host under NFS.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cstdlib>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" int flock(int fd, int operation) noexcept {
  struct stat status {};
  if (fstat(fd, &status) != 0) return -1;
  if (S_ISDIR(status.st_mode)) return 0;
  // Each domain locks a different byte of the file, so domains do not exclude each other. These are
  // open-file-description locks, which belong to the open file as flock()'s do.
  const char* const domain = std::getenv("DOUBLE_LOCK_DOMAIN");
  struct flock range {};
  range.l_type = F_WRLCK;
  if ((operation & LOCK_SH) != 0) range.l_type = F_RDLCK;
  if ((operation & LOCK_UN) != 0) range.l_type = F_UNLCK;
  range.l_start = domain != nullptr ? std::atoi(domain) : 0;
  range.l_len = 1;
  return fcntl(fd, (operation & LOCK_NB) != 0 ? F_OFD_SETLK : F_OFD_SETLKW, &range);
}
