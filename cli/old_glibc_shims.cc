// Definitions of the functions that older versions of glibc lack.
//
// Debian 12's static libraries, and code that is compiled there, call these. Defining them here
// lets the executable run on glibc 2.34, which is RHEL 9's. If it is linked against 2.28 (see
// cmake/Dependencies.cmake), it also runs on that version, which is RHEL 8's.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/random.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "absl/time/time.h"

// NOLINTBEGIN(readability-*, bugprone-reserved-identifier): the names are glibc's.

// Since glibc 2.36.
extern "C" void arc4random_buf(void* buffer, size_t size) noexcept {
  for (size_t done = 0; done < size;) {
    const ssize_t count = getrandom(static_cast<char*>(buffer) + done, size - done, 0);
    // Callers have no way to hear of a failure, and must not go on with bytes that are not random.
    if (count < 0 && errno != EINTR) std::abort();
    if (count > 0) done += static_cast<size_t>(count);
  }
}

extern "C" uint32_t arc4random() noexcept {
  uint32_t value = 0;
  arc4random_buf(&value, sizeof value);
  return value;
}

#if __GLIBC_PREREQ(2, 35) && (defined(__x86_64__) || defined(__aarch64__))

// Since glibc 2.35. libgcc calls it to find the unwind tables for `address`, and reads no field but
// dlfo_eh_frame. It is hidden, so that libraries which are loaded later get glibc's own.
asm(".hidden _dl_find_object");
extern "C" int _dl_find_object(void* address, dl_find_object* result) noexcept {
  struct Search {
    uintptr_t address;
    uintptr_t unwind_tables;
  } search = {reinterpret_cast<uintptr_t>(address), 0};
  const auto holds_address = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    Search& wanted = *static_cast<Search*>(data);
    bool holds = false;
    wanted.unwind_tables = 0;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_GNU_EH_FRAME) wanted.unwind_tables = start;
      if (segment.p_type == PT_LOAD && wanted.address - start < segment.p_memsz) holds = true;
    }
    return holds ? 1 : 0;
  };
  if (dl_iterate_phdr(holds_address, &search) == 0) return -1;
  *result = {};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
  result->dlfo_eh_frame = reinterpret_cast<void*>(search.unwind_tables);
  return 0;
}

#endif

#ifdef MUSTER_GLIBC_2_28

// Since glibc 2.32. Zero is always right: it makes libstdc++ count references atomically.
extern "C" {
char __libc_single_threaded = 0;
}

// Since glibc 2.32.
extern "C" const char* sigabbrev_np(int signal) noexcept {
  // By number, on x86-64.
  static constexpr auto kNames = std::to_array<const char*>(
      {nullptr, "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1",
       "SEGV",  "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN",
       "TTOU",  "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "POLL", "PWR",  "SYS"});
  static_assert(kNames.size() == SIGSYS + 1);
  return signal > 0 && signal <= SIGSYS ? kNames[static_cast<size_t>(signal)] : nullptr;
}

// Since glibc 2.30. This calls glibc's version if there is one. Otherwise it times the wait by the
// wall clock, so setting that clock back lengthens the waits that are under way.
extern "C" int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                                      clockid_t clock, const timespec* deadline) {
  static auto* const glibcs = reinterpret_cast<decltype(pthread_cond_clockwait)*>(
      dlsym(RTLD_NEXT, "pthread_cond_clockwait"));
  if (glibcs != nullptr) return glibcs(condition, mutex, clock, deadline);
  const auto now = [](clockid_t which) {
    timespec time{};
    clock_gettime(which, &time);
    return absl::TimeFromTimespec(time);
  };
  const absl::Duration left = absl::TimeFromTimespec(*deadline) - now(clock);
  const timespec by_wall_clock = absl::ToTimespec(now(CLOCK_REALTIME) + left);
  return pthread_cond_timedwait(condition, mutex, &by_wall_clock);
}

#endif

// NOLINTEND(readability-*, bugprone-reserved-identifier)
