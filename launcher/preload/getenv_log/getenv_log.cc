// A library that the fork server loads with LD_PRELOAD, to learn which variables native code reads
// while a module is imported. While MUSTER_GETENV_LOG holds a descriptor's number, each name that
// is asked for is written there, followed by a NUL. In a worker that variable is unset.
//
// Memory allocators call getenv() as they start, so nothing here allocates. Any thread may call it.
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace {

char* Find(const char* name) {
  const size_t length = strlen(name);
  for (char** entry = environ; length > 0 && entry != nullptr && *entry != nullptr; ++entry) {
    if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
  }
  return nullptr;
}

char* LogAndFind(const char* name) {
  if (const char* digit = Find("MUSTER_GETENV_LOG")) {
    constexpr int kBase = 10;
    int fd = 0;
    for (; *digit != 0; ++digit) fd = (fd * kBase) + (*digit - '0');
    syscall(SYS_write, fd, name, strlen(name) + 1);
  }
  return Find(name);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these replace the C library's functions.
extern "C" char* getenv(const char* name) noexcept { return LogAndFind(name); }

extern "C" char* secure_getenv(const char* name) noexcept {
  return getauxval(AT_SECURE) != 0 ? nullptr : LogAndFind(name);
}
// NOLINTEND(readability-identifier-naming)
