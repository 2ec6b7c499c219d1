// Parses `etcd://HOST:PORT,.../PREFIX?NAME=VALUE&...`, which says where in etcd a state is and how
// to log in. docs/failover.md lists the settings.
//
// These are plain values and pure functions, so any thread may use them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "base/environment_variables.h"

namespace muster::etcd {

struct Url {
  // Returns whether `text` is meant as a URL, and not as the path of a folder.
  static bool IsUrl(absl::string_view text);
  // Settings that `text` leaves out are taken from etcdctl's variables. No error shows a password.
  static absl::StatusOr<Url> Parse(absl::string_view text, const Variables& variables);

  // Returns the URL without its settings.
  std::string ToString() const;

  std::vector<Endpoint> members;
  // It starts with a slash, and does not end with one.
  std::string prefix;
  bool tls = false;
  // The paths of PEM files, which may be empty.
  std::string ca;
  std::string certificate;
  std::string key;
  std::string user;
  std::string password;
  // A whole number of seconds.
  absl::Duration lease = absl::Seconds(5);
  // How long a store that is starting, or a copy, waits for etcd to answer.
  absl::Duration timeout = absl::Seconds(10);
  // Whether this etcd is muster's alone, so that the store may compact its history.
  bool compact = false;
};

}  // namespace muster::etcd
