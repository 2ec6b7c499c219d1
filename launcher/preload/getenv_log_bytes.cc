#include "launcher/preload/getenv_log_bytes.h"

asm(".pushsection .rodata\n"
    "kGetenvLogBegin: .incbin \"" MUSTER_GETENV_LOG_LIBRARY
    "\"\n"
    "kGetenvLogEnd:\n"
    ".popsection");

// NOLINTBEGIN(modernize-avoid-c-arrays): only the assembler knows the size.
extern "C" [[gnu::visibility("hidden")]] const char kGetenvLogBegin[];
extern "C" [[gnu::visibility("hidden")]] const char kGetenvLogEnd[];
// NOLINTEND(modernize-avoid-c-arrays)

namespace muster::launcher {

absl::string_view GetenvLogBytes() {
  return {kGetenvLogBegin, static_cast<size_t>(kGetenvLogEnd - kGetenvLogBegin)};
}

}  // namespace muster::launcher
