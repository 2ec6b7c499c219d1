#include "cli/flags/credential_flags.h"

#include <filesystem>

#include "base/error.h"
#include "base/token_file.h"

namespace muster::cli {

absl::Status CredentialFlag::Take(const std::string& path, Credentials& credentials) const {
  if (path.empty()) return UsageError("the path is empty");
  if (field == &Credentials::token) {
    MUSTER_ASSIGN_OR_RETURN(const Token token, ReadTokenFile(path));
    credentials.token = token.Text();
    credentials.token_source = "--token-file, which overrides MUSTER_TOKEN";
    return absl::OkStatus();
  }
  // The path is made absolute, since workers are given it too and may change their working folder.
  std::error_code no_working_folder;
  const std::string absolute = std::filesystem::absolute(path, no_working_folder);
  credentials.*field = absolute.empty() ? path : absolute;
  return absl::OkStatus();
}

void DeclareCredentialFlag(Parser& parser, const CredentialFlag& flag, Credentials& credentials) {
  parser.Option(
      std::string("--") + flag.name, "FILE", flag.help,
      [flag, &credentials](const std::string& path) { return flag.Take(path, credentials); });
}

void DeclareCredentialFlags(Parser& parser, Credentials& credentials) {
  for (const CredentialFlag& flag : kCredentialFlags)
    DeclareCredentialFlag(parser, flag, credentials);
}

}  // namespace muster::cli
