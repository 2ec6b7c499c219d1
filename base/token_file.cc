#include "base/token_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/random.h"
#include "base/this_host.h"

namespace muster {
namespace {

constexpr const char* kTokenOptionSource = "the `token` option, which overrides MUSTER_TOKEN";

// Returns nullopt if this user has no such file.
absl::StatusOr<std::optional<Token>> ReadUserToken(const std::filesystem::path& path) {
  // Opening the folder makes NFS forget that the file was missing a moment ago.
  const Fd folder(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  const std::string name = "the token file " + Quoted(path.string());
  if (!S_ISREG(status.st_mode)) return UsageError(name + " is not a file").Hint("move it aside");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return Error(absl::StatusCode::kPermissionDenied, name + " is open to other users")
        .Note(
            "whoever has the token can run code in your jobs; if that may have happened, delete it")
        .Hint(absl::StrCat("run `chmod 600 ", Printable(ShellWord(path.string())), "`"));
  }
  // An unreadable file of another user means that HOME is not ours, as after `su` or `setpriv`.
  if (status.st_uid != geteuid() && access(path.c_str(), R_OK) != 0) return std::nullopt;
  MUSTER_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kTextBytesMax));
  MUSTER_ASSIGN_OR_RETURN(Token token, Token::Parse(text, name));
  return std::optional(std::move(token));
}

// Creates the token file with a random token. On failure it returns false and leaves errno set. It
// succeeds if another process creates the file first.
bool WriteUserToken(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.parent_path();
  // The home folder itself is not made: a missing one may be a volume that is not mounted.
  for (const std::filesystem::path& each : {folder.parent_path(), folder}) {
    if (mkdir(each.c_str(), S_IRWXU) != 0 && errno != EEXIST) return false;
  }
  const std::string temporary = absl::StrCat(path.string(), ".", RandomHex(16));
  const Fd file(
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  // Unlike rename(), link() never replaces a file, and it is atomic on NFS too.
  const bool written = file.valid() && WriteAll(file.get(), Token::Random().Text() + "\n") &&
                       fsync(file.get()) == 0 &&
                       (link(temporary.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  unlink(temporary.c_str());
  errno = error;
  return written;
}

}  // namespace

std::string UserTokenPath() {
  std::filesystem::path folder = Env("XDG_CONFIG_HOME").value_or("");
  // The XDG specification says to ignore a relative path.
  if (!folder.is_absolute()) folder = std::filesystem::path(HomeFolder()) / ".config";
  return folder / "muster" / "token";
}

absl::StatusOr<Token> ReadTokenFile(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadFile(path, kTextBytesMax);
  if (text.ok()) return Token::Parse(*text, "the file");
  return UsageError(access(path.c_str(), R_OK) != 0 ? "cannot read the file: " + ErrnoText(errno)
                                                    : "that is not a small file")
      .Hint("name a file that holds the token, or put the token itself in MUSTER_TOKEN");
}

absl::StatusOr<FoundToken> FindToken(const std::string& given, const std::string& given_source) {
  FoundToken found;
  const std::string text = given.empty() ? Env(kTokenVariable).value_or("") : given;
  found.given = !text.empty();
  if (!found.given) {
    const std::string path = UserTokenPath();
    found.source = Quoted(path);
    MUSTER_ASSIGN_OR_RETURN(found.token, ReadUserToken(path));
    return found;
  }
  found.source = kTokenVariable;
  if (!given.empty()) found.source = given_source.empty() ? kTokenOptionSource : given_source;
  if (absl::StripAsciiWhitespace(text) == kNoToken) return found;
  MUSTER_ASSIGN_OR_RETURN(found.token, Token::Parse(text, found.source));
  return found;
}

absl::StatusOr<Token> MakeUserToken() {
  const std::string path = UserTokenPath();
  MUSTER_ASSIGN_OR_RETURN(std::optional<Token> token, ReadUserToken(path));
  if (token) return *std::move(token);
  const int error = WriteUserToken(path) ? EACCES : errno;
  MUSTER_ASSIGN_OR_RETURN(token, ReadUserToken(path));
  if (token) return *std::move(token);
  return UsageError(absl::StrCat("cannot keep a token in ", Quoted(path), ": ", ErrnoText(error)))
      .Hint(
          "set XDG_CONFIG_HOME to a folder that you can write, or give a token with --token-file "
          "or MUSTER_TOKEN");
}

absl::StatusOr<Token> FindOrMakeToken(const std::string& given) {
  const char* text = given.empty() ? std::getenv(kTokenVariable) : given.c_str();
  if (text == nullptr) return MakeUserToken();
  if (absl::StripAsciiWhitespace(text) == kNoToken) {
    return UsageError("MUSTER_TOKEN is `none`, but a store always has a token")
        .Hint("unset it; `muster serve --allow CIDR` admits a range without a token");
  }
  // A variable that is set but empty is refused, since whatever was meant to fill it has failed.
  return Token::Parse(text, kTokenVariable);
}

}  // namespace muster
