#include "base/token.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/crypto.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/random.h"

namespace muster {
namespace {

constexpr absl::string_view kJobTokenPrefix = "muster-job.";
// Hexadecimal digits, which make 160 bits.
constexpr size_t kKeyDigits = 40;

}  // namespace

bool IsPartOfJob(absl::string_view name, absl::string_view job) {
  return job.empty() || (absl::ConsumePrefix(&name, job) && (name.empty() || name[0] == '/'));
}

absl::StatusOr<Token> Token::Parse(absl::string_view text, absl::string_view source) {
  text = absl::StripAsciiWhitespace(absl::StripPrefix(text, kByteOrderMark));
  if (text.empty() || text.size() > kTokenBytesMax ||
      !std::all_of(text.begin(), text.end(), absl::ascii_isgraph)) {
    return UsageError(absl::StrCat(source, text.empty() ? " is empty" : " does not hold a token"))
        .Note(absl::StrCat("a token is one word of up to ", kTokenBytesMax, " ASCII characters"))
        .Note(absl::StrContains(text, '\0') ? "if this is UTF-16, save it as UTF-8" : "")
        .Hint("`muster token`, on the store's host, prints the word that belongs here");
  }
  if (!absl::ConsumePrefix(&text, kJobTokenPrefix)) return Token("", std::string(text));
  const std::pair<absl::string_view, std::string> parts =
      absl::StrSplit(text, absl::MaxSplits('.', 1));
  std::string job;
  if (!absl::WebSafeBase64Unescape(parts.first, &job) || job.empty() || !IsUtf8(job) ||
      parts.second.size() != kKeyDigits) {
    return UsageError(absl::StrCat(source, " holds a job's token that is cut short or changed"))
        .Hint("copy all that `muster token --job NAME` printed");
  }
  return Token(job, parts.second);
}

Token Token::Random(std::string job) { return {std::move(job), RandomHex(kKeyDigits)}; }

std::string Token::Text() const {
  if (job_.empty()) return key();
  return absl::StrCat(kJobTokenPrefix, absl::WebSafeBase64Escape(job_), ".", key());
}

std::string Token::Qualify(absl::string_view name) const {
  return Opens(name) ? std::string(name) : absl::StrCat(job_, "/", name);
}

absl::StatusOr<Token> Token::ForJob(absl::string_view job) const {
  if (!Opens(job)) return OutsideTokensJob(job_, job);
  if (job == job_) return *this;
  // The key is derived in one step for each part of the name, so that the token of `a` can derive
  // that of `a/b`.
  std::string key = hmac_.key();
  for (const absl::string_view part :
       absl::StrSplit(job_.empty() ? job : job.substr(job_.size() + 1), '/')) {
    MUSTER_ASSIGN_OR_RETURN(const std::string digest, Hmac(key).Sign({"job\n", part}));
    key = absl::BytesToHexString(digest).substr(0, kKeyDigits);
  }
  return Token(std::string(job), key);
}

absl::Status OutsideTokensJob(absl::string_view token_job, absl::string_view wanted) {
  return Error(absl::StatusCode::kPermissionDenied,
               absl::StrCat("this token opens job ", Quoted(token_job), " alone, not ",
                            wanted.empty() ? "the whole store" : "job " + Quoted(wanted)))
      .Hint(absl::StrCat(
          wanted.empty() ? ""
                         : absl::StrCat("name the job ",
                                        Quoted(absl::StrCat(token_job, "/", wanted)), ", or "),
          "pass the owner's token, or one that the owner makes with `muster token --job NAME`, "
          "with --token-file or MUSTER_TOKEN"));
}

}  // namespace muster
