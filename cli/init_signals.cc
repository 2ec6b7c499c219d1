#include "cli/init_signals.h"

#include <unistd.h>

#include <csignal>

namespace muster::cli {
namespace {

constexpr int kSignalExitBase = 128;

// The kernel kills the container's other processes when its first one exits.
void ExitAsIfKilled(int number) { _exit(kSignalExitBase + number); }

}  // namespace

void ExitOnSignalsIfInit() {
  if (getpid() != 1) return;
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGQUIT}) {
    // A signal that was ignored on purpose, as under nohup, stays ignored.
    if (signal(number, ExitAsIfKilled) == SIG_IGN) signal(number, SIG_IGN);
  }
}

}  // namespace muster::cli
