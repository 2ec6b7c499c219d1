#include "base/credentials.h"

#include <utility>

#include "base/tls.h"
#include "base/token_file.h"

namespace muster {

std::map<std::string, std::optional<std::string>> Credentials::ToVariables() const {
  std::map<std::string, std::optional<std::string>> variables;
  if (!token.empty()) variables[kTokenVariable] = token;
  for (const auto& [name, path] :
       {std::pair(kTlsCaVariable, tls_ca), std::pair(kTlsCertVariable, tls_cert),
        std::pair(kTlsKeyVariable, tls_key)}) {
    if (without_tls) {
      variables[name] = std::nullopt;
    } else if (!path.empty()) {
      variables[name] = path;
    }
  }
  return variables;
}

}  // namespace muster
