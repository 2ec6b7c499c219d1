#include "server/etcd/url.h"

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/time.h"

namespace muster::etcd {
namespace {

constexpr absl::string_view kScheme = "etcd://";
constexpr const char* kExample = "write it like etcd://10.0.0.1:2379,10.0.0.2:2379/muster";
constexpr uint16_t kEtcdPort = 2379;
// etcd grants no shorter lease.
constexpr absl::Duration kLeaseMin = absl::Seconds(2);
constexpr absl::Duration kLeaseMax = absl::Minutes(1);

using Halves = std::pair<absl::string_view, absl::string_view>;

absl::Status PasswordInUrl() {
  return UsageError("a password in the URL would be shown to every user of this host")
      .Hint("set ETCDCTL_USER=NAME and ETCDCTL_PASSWORD instead");
}

absl::Status ApplySetting(const std::string& name, const std::string& value, Url& url,
                          std::optional<bool>& tls) {
  if (name == "password" || absl::StrContains(name == "user" ? value : name, ':')) {
    return PasswordInUrl();
  }
  if (value.empty()) return UsageError(absl::StrCat("the setting ", Quoted(name), " has no value"));
  if (name == "protocol") {
    tls = absl::EqualsIgnoreCase(value, "https");
    if (!*tls && !absl::EqualsIgnoreCase(value, "http"))
      return UsageError("`protocol` is http or https");
  } else if (name == "ca_cert" || name == "cacert") {
    url.ca = value;
  } else if (name == "ssl_cert" || name == "cert") {
    url.certificate = value;
  } else if (name == "ssl_cert_key" || name == "key") {
    url.key = value;
  } else if (name == "user") {
    url.user = value;
  } else if (name == "lease") {
    url.lease = ParseDuration(value).value_or(absl::ZeroDuration());
    if (url.lease < kLeaseMin || url.lease > kLeaseMax ||
        url.lease != absl::Trunc(url.lease, absl::Seconds(1))) {
      return UsageError("`lease` is a whole number of seconds from 2 to 60");
    }
  } else if (name == "read_timeout") {
    url.timeout = ParseDuration(value).value_or(absl::ZeroDuration());
    if (url.timeout < absl::Seconds(1)) return UsageError("`read_timeout` is a time of 1s or more");
  } else if (name == "compact") {
    if (!absl::SimpleAtob(value, &url.compact)) return UsageError("`compact` is true or false");
  } else {
    return UsageError(absl::StrCat("there is no setting ", Quoted(name)))
        .Hint(
            "the settings are protocol, ca_cert, ssl_cert, ssl_cert_key, user, lease, "
            "read_timeout and compact");
  }
  return absl::OkStatus();
}

absl::Status ApplySettings(absl::string_view query, const Variables& variables, Url& url) {
  url.ca = variables.Get("ETCDCTL_CACERT").value_or("");
  url.certificate = variables.Get("ETCDCTL_CERT").value_or("");
  url.key = variables.Get("ETCDCTL_KEY").value_or("");
  url.user = variables.Get("ETCDCTL_USER").value_or("");
  // As for etcdctl, the user may be NAME:PASSWORD unless a password is given.
  if (const std::optional<std::string> password = variables.Get("ETCDCTL_PASSWORD")) {
    url.password = *password;
    // Errors show the user's name.
    if (absl::StrContains(url.user, ':')) {
      return UsageError("both ETCDCTL_USER and ETCDCTL_PASSWORD hold a password")
          .Hint("unset ETCDCTL_PASSWORD, or put only the name in ETCDCTL_USER");
    }
  } else {
    std::tie(url.user, url.password) =
        std::pair<std::string, std::string>(absl::StrSplit(url.user, absl::MaxSplits(':', 1)));
  }
  std::optional<bool> tls;
  // torchrun's --rdzv-conf has commas between its settings.
  for (const absl::string_view setting :
       absl::StrSplit(query, absl::ByAnyChar("&,"), absl::SkipEmpty())) {
    const auto [name, value] = Halves(absl::StrSplit(setting, absl::MaxSplits('=', 1)));
    MUSTER_RETURN_IF_ERROR(ApplySetting(std::string(name), std::string(value), url, tls));
  }
  url.tls = tls.value_or(!url.ca.empty() || !url.certificate.empty() || !url.key.empty());
  // torchrun takes a certificate's file to hold the key too, if no other is named.
  if (url.key.empty()) url.key = url.certificate;
  if (!url.user.empty() && url.password.empty()) {
    return UsageError(absl::StrCat("etcd's user ", Quoted(url.user), " needs a password"))
        .Hint("set ETCDCTL_PASSWORD");
  }
  return absl::OkStatus();
}

}  // namespace

bool Url::IsUrl(absl::string_view text) {
  return absl::StrContains(text, "://") || absl::StartsWithIgnoreCase(text, "etcd:");
}

absl::StatusOr<Url> Url::Parse(absl::string_view text, const Variables& variables) {
  text = absl::StripAsciiWhitespace(text);
  const auto [place, query] = Halves(absl::StrSplit(text, absl::MaxSplits('?', 1)));
  if (absl::StrContains(place, '@')) return PasswordInUrl();
  if (!absl::StartsWithIgnoreCase(place, kScheme)) {
    return UsageError("a state is a folder, or a URL that starts with etcd://")
        .Hint(absl::StrCat(kExample, ", and add ?protocol=https for TLS"));
  }
  if (absl::StrContains(place.substr(kScheme.size()), "://")) {
    return UsageError("etcd's members are listed without http:// or https://")
        .Hint(absl::StrCat(kExample, ", and add ?protocol=https for TLS"));
  }
  auto [hosts, prefix] =
      Halves(absl::StrSplit(place.substr(kScheme.size()), absl::MaxSplits('/', 1)));
  while (absl::ConsumeSuffix(&prefix, "/")) {
  }
  if (hosts.empty()) return UsageError("the URL names no member of etcd").Hint(kExample);
  if (prefix.empty())
    return UsageError("the URL needs a prefix for the store's keys").Hint(kExample);
  if (prefix.find_first_of("&=,") != absl::string_view::npos) {
    return UsageError("a prefix cannot hold `&`, `=` or a comma")
        .Hint(absl::StrCat(kExample, ", and put any settings after a `?`"));
  }
  Url url;
  url.prefix = absl::StrCat("/", prefix);
  MUSTER_ASSIGN_OR_RETURN(url.members, Endpoint::ParseList(hosts, kEtcdPort));
  MUSTER_RETURN_IF_ERROR(ApplySettings(query, variables, url));
  return url;
}

std::string Url::ToString() const {
  return absl::StrCat(kScheme, JoinEndpoints(members), Printable(prefix));
}

}  // namespace muster::etcd
