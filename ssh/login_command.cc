#include "ssh/login_command.h"

#include <sys/utsname.h>

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/crypto.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/system/child_process.h"
#include "ssh/wire_format.h"

namespace muster::ssh {
namespace {

constexpr size_t kExecutableBytesMax = size_t{4} << 30;
constexpr size_t kFolderDigits = 16;

// The copy is read in pieces, each with a timeout, so that the script ends if the connection goes
// silent. It is put in place with a link where possible: on a shared home, a rename would take away
// the file from which another host is already running.
constexpr std::string_view kLoginScript = R"sh(
set -f;
say() { echo; echo @MARKER@$*; };
fail() { say $*; exit 1; };
same() { [ -f "$1" ] && [ -r "$1" ] && [ "$(sha256sum <"$1")" = "@DIGEST@  -" ]; };
cached() { [ -O "$file" ] && same "$file"; };
receive() {
  left=@SIZE@;
  while [ $left -gt 0 ]; do
    count=$((left < 1048576 ? left : 1048576));
    timeout --foreground 60 dd bs=$count count=1 iflag=fullblock status=none >>"$part" || return;
    left=$((left - count));
  done;
  same "$part" || { echo it did not arrive whole; return 1; };
  chmod 700 "$part" && { ln "$part" "$file" 2>/dev/null || cached || mv -f "$part" "$file"; };
};
say @LOGGED_IN@;
[ "$(uname -sm)" = "@SYSTEM@" ] || fail system $(uname -sm);
for tool in sha256sum mktemp timeout dd; do command -v $tool >/dev/null || fail tool $tool; done;
for file in "@PATH@" "$(command -v muster)"; do
  [ -x "$file" ] && same "$file" && exec "$file" @RELAY@;
done;
cache=${XDG_CACHE_HOME:-$HOME/.cache}/muster;
file=$cache/@FOLDER@/muster;
cached || {
  part=$(exec 2>&1; umask 077;
         mkdir -p "${file%/*}" && chmod 700 "$cache" "${file%/*}" && mktemp "$file.XXXXXX") ||
    fail write $part;
  say @WANTS_COPY@;
  why=$(receive 2>&1) || { rm -f "$part"; fail write $why; };
  rm -f "$part";
};
why=$("$file" --version 2>&1) || fail run $why;
exec "$file" @RELAY@
)sh";
// Without these characters and line breaks, text in single quotes means the same to sh, csh and
// fish.
static_assert(kLoginScript.find_first_of("'\\!") == std::string_view::npos);

bool ConsistsOf(absl::string_view text, absl::string_view punctuation) {
  return std::all_of(text.begin(), text.end(), [punctuation](char c) {
    return absl::ascii_isalnum(static_cast<unsigned char>(c)) || absl::StrContains(punctuation, c);
  });
}

}  // namespace

absl::StatusOr<Executable> Executable::Own() {
  MUSTER_ASSIGN_OR_RETURN(std::string bytes, ReadFile("/proc/self/exe", kExecutableBytesMax));
  MUSTER_ASSIGN_OR_RETURN(const std::string digest, Sha256({bytes}));
  utsname system{};
  uname(&system);
  return Executable{OwnExecutable(), std::make_shared<const std::string>(std::move(bytes)),
                    absl::BytesToHexString(digest),
                    absl::StrCat(system.sysname, " ", system.machine)};
}

absl::Status ValidateLogin(const std::string& login) {
  const std::vector<absl::string_view> parts = absl::StrSplit(login, absl::MaxSplits('@', 1));
  for (const absl::string_view part : parts) {
    if (part.empty() || part.front() == '-' || !ConsistsOf(part, "._-:+")) {
      return UsageError(absl::StrCat("--hosts: ", Quoted(login), " is not a HOST or USER@HOST"))
          .Hint("give the host an alias in ~/.ssh/config, and set its user and options there");
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> LoginCommand(const std::string& login, const Executable& executable) {
  std::string script = absl::StrReplaceAll(
      std::string(kLoginScript),
      {{"\n", " "},
       {"@MARKER@", kMarker},
       {"@LOGGED_IN@", kLoggedInLine},
       {"@WANTS_COPY@", kWantsCopyLine},
       {"@RELAY@", kRelayCommand},
       {"@SYSTEM@", executable.system},
       {"@DIGEST@", executable.digest},
       {"@FOLDER@", executable.digest.substr(0, kFolderDigits)},
       {"@SIZE@", absl::StrCat(executable.bytes->size())},
       {"@PATH@", ConsistsOf(executable.path, "/._-+ ") ? executable.path : ""}});
  // These are the settings that scp overrides too, which are meant for an interactive session. A
  // shared connection is used if one is open, but none is made: it would end with this command.
  return {"ssh",
          "-T",
          "-x",
          "-oBatchMode=yes",
          "-oClearAllForwardings=yes",
          "-oRemoteCommand=none",
          "-oControlMaster=no",
          "--",
          login,
          absl::StrCat("exec /bin/sh -c '", script, "'")};
}

Error ExplainScriptFailure(absl::string_view line, const Executable& executable) {
  const auto [step, detail] =
      std::pair<std::string, std::string>(absl::StrSplit(line, absl::MaxSplits(' ', 1)));
  if (step == "system") {
    return Failure(absl::StrCat("its system is ", Printable(detail), ", but this muster is for ",
                                executable.system))
        .Hint("run the command from a machine of that kind, such as one of the hosts");
  }
  if (step == "tool") {
    return Failure(absl::StrCat("the program ", Quoted(detail), " was not found there"))
        .Hint("install coreutils");
  }
  const char* remedy =
      "put this build of muster on that host's PATH, or set XDG_CACHE_HOME to another folder in "
      "its shell's start-up file";
  if (step == "write")
    return Failure("muster cannot be copied there").Note(Printable(detail)).Hint(remedy);
  if (step == "run") {
    return Failure("the copy of muster cannot run there")
        .Note(Printable(detail))
        .Hint(absl::StrCat("if that folder is mounted noexec, ", remedy));
  }
  return Failure("another program has written into the ssh session")
      .Hint("look for one that the login shell's start-up files leave running");
}

}  // namespace muster::ssh
