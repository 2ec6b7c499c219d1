// The token and the TLS files that a command was given by its flags. Each overrides an environment
// variable, and one that is empty leaves that variable in force.
//
// Credentials are a plain value, which a command hands to its clients and its child processes. Any
// thread may use its own copy.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace muster {

struct Credentials {
  // Returns the variables by which a child process gets the same credentials. A variable without a
  // value is to be removed.
  std::map<std::string, std::optional<std::string>> ToVariables() const;

  // Overrides MUSTER_TOKEN.
  std::string token;
  // Where `token` came from, such as a flag's name. Errors quote it.
  std::string token_source;
  // Paths of PEM files, which override MUSTER_TLS_CA, MUSTER_TLS_CERT and MUSTER_TLS_KEY.
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  // Turns TLS off, whatever those paths and variables say.
  bool without_tls = false;
};

}  // namespace muster
