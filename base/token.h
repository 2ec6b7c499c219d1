// The secret that a store and its clients share. No error made here shows it.
//
// The owner's token is any word, and opens every job. A job's token is derived from it, and opens
// that job alone. It is written "muster-job.NAME.KEY", with the name in base64.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/crypto.h"

namespace muster {

// Whether `name` is `job`, or `job` with a slash and more, as the job of its check is. An empty
// `job` stands for every job.
bool IsPartOfJob(absl::string_view name, absl::string_view job);

class Token {
 public:
  // Ignores a byte-order mark and the white space around it. `source` is for errors.
  static absl::StatusOr<Token> Parse(absl::string_view text, absl::string_view source);
  // A new token that is related to no other.
  static Token Random(std::string job = "");

  // Empty for an owner's token.
  const std::string& job() const { return job_; }
  const std::string& key() const { return hmac_.key(); }
  const Hmac& hmac() const { return hmac_; }
  std::string Text() const;
  bool Opens(absl::string_view job) const { return IsPartOfJob(job, job_); }
  // `name` if this token opens it, else the job of that name under the token's own.
  std::string Qualify(absl::string_view name) const;
  // The token of `job`. Fails as kPermissionDenied unless this one opens that job.
  absl::StatusOr<Token> ForJob(absl::string_view job) const;

 private:
  Token(std::string job, std::string key) : job_(std::move(job)), hmac_(std::move(key)) {}

  std::string job_;
  Hmac hmac_;
};

// The error for a caller whose token opens only `token_job`, and who wants `wanted`.
absl::Status OutsideTokensJob(absl::string_view token_job, absl::string_view wanted);

}  // namespace muster
