#include "base/host_file.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/address.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/message_text.h"

namespace muster {
namespace {

constexpr absl::string_view kNoBreakSpace = "\xc2\xa0";
constexpr const char* kHostFileHint =
    "write one host on each line, as in `gpu-01`, `gpu-01 slots=8` or `gpu-01:8`";

bool IsNumber(absl::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == absl::string_view::npos;
}

// Returns whether `text` has the form NAME=VALUE. Only numbers may follow a comma, as in a list of
// cores, since anything else may be another host.
bool IsSetting(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, ',', absl::SkipEmpty());
  return !parts.empty() && absl::StrContains(parts[0], '=') &&
         std::all_of(parts.begin() + 1, parts.end(), IsNumber);
}

bool IsHostName(absl::string_view name) {
  const auto is_allowed = [](unsigned char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
  };
  return !name.empty() && absl::ascii_isalnum(static_cast<unsigned char>(name[0])) &&
         std::all_of(name.begin(), name.end(), is_allowed) && !absl::StrContains(name, "..");
}

// Returns whether `text` is far more likely to be a file's name than a host's.
bool LooksLikeFile(absl::string_view text) {
  const std::string name = absl::AsciiStrToLower(text);
  if (absl::StrContains(name, '/') || name.starts_with('.') || name.starts_with('~')) return true;
  for (const char* ending : {".txt", ".list", ".lst", ".cfg", ".conf", ".csv", ".ini", ".json",
                             ".yaml", ".yml", ".hosts", ".nodes"}) {
    if (name.ends_with(ending)) return true;
  }
  const std::string letters = absl::StrReplaceAll(name, {{"_", ""}, {"-", ""}});
  for (const char* word :
       {"hostfile", "hostsfile", "hostlist", "machinefile", "nodefile", "nodelist"}) {
    if (absl::StrContains(letters, word)) return true;
  }
  return name == "hosts" || name == "nodes" || name == "machines";
}

// Returns whether a number or a setting that follows a host is far more likely a port than not.
bool LooksLikePort(absl::string_view word) {
  constexpr uint64_t kSshPort = 22;
  constexpr uint64_t kSlotsMax = 1024;
  if (uint64_t number = 0; IsNumber(word))
    return !absl::SimpleAtoi(word, &number) || number == kSshPort || number > kSlotsMax;
  const std::string name = absl::AsciiStrToLower(word.substr(0, word.find('=')));
  return name == "port" || name.ends_with("_port");
}

// Collects distinct hosts in the order in which they come. If a host seems to be given a port, the
// first word that says so follows it after a space.
class HostCollector {
 public:
  absl::Status Add(absl::string_view list, const std::vector<std::string>& settings = {}) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> entries, ExpandHosts(list));
    // Repeats count too, so that a short file of large ranges cannot take long.
    entries_read_ += entries.size();
    if (entries_read_ > kEntriesMax) {
      return UsageError(absl::StrCat("there are more than ", kEntriesMax, " entries"));
    }
    for (const std::string& entry : entries) MUSTER_RETURN_IF_ERROR(AddEntry(entry, settings));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> Finish() {
    if (hosts_.empty()) return UsageError("it names no host");
    return std::move(hosts_);
  }

 private:
  // This exceeds the largest world size, because PBS repeats a host for each of its cores.
  static constexpr size_t kEntriesMax = size_t{4} * kWorldSizeMax;

  // `entry` is [USER@]HOST[:SLOTS[:SETTING...]].
  absl::Status AddEntry(absl::string_view entry, std::vector<std::string> settings) {
    const absl::string_view user = entry.substr(0, entry.find('@') + 1);
    absl::string_view host = entry.substr(user.size());
    if (!Ip::Parse(host)) {
      const std::vector<absl::string_view> parts = absl::StrSplit(host, ':');
      host = absl::StripSuffix(parts[0], ".");
      if (!IsHostName(parts[0]) ||
          (parts.size() > 1 &&
           (!IsNumber(parts[1]) || !std::all_of(parts.begin() + 2, parts.end(), IsSetting)))) {
        return UsageError(Quoted(entry) + " is not a host's name or address");
      }
      const std::vector<std::string> after_colons(parts.begin() + 1, parts.end());
      settings.insert(settings.begin(), after_colons.begin(), after_colons.end());
    }
    const auto [found, is_new] =
        seen_.try_emplace(absl::AsciiStrToLower(host), Seen{hosts_.size(), ""});
    if (is_new) hosts_.push_back(absl::StrCat(user, host));
    Seen& seen = found->second;
    if (is_new && !settings.empty() && IsNumber(settings[0])) seen.number = settings[0];
    const bool has_other_number =
        !settings.empty() && IsNumber(settings[0]) && settings[0] != seen.number;
    const auto port =
        has_other_number ? settings.begin() : std::ranges::find_if(settings, LooksLikePort);
    if (port != settings.end() && !absl::StrContains(hosts_[seen.index], ' '))
      absl::StrAppend(&hosts_[seen.index], " ", *port);
    return absl::OkStatus();
  }

  struct Seen {
    size_t index;
    // The number that its first entry has, if any.
    std::string number;
  };

  std::vector<std::string> hosts_;
  std::map<std::string, Seen> seen_;
  size_t entries_read_ = 0;
};

// Splits at white space, except next to "=", "," and ":", so "a, b slots = 8" has two words.
std::vector<std::string> SplitWords(absl::string_view line) {
  std::vector<std::string> words;
  for (const absl::string_view piece :
       absl::StrSplit(line, absl::ByAnyChar(" \t\v\f"), absl::SkipEmpty())) {
    const auto joins = [](char c) { return c == '=' || c == ',' || c == ':'; };
    if (words.empty() || !(joins(words.back().back()) || joins(piece.front()))) {
      words.emplace_back();
    }
    absl::StrAppend(&words.back(), piece);
  }
  return words;
}

absl::Status AddLine(absl::string_view line, HostCollector& hosts) {
  if (absl::StrContains(line, '\0')) {
    return UsageError("this is not UTF-8 text").Hint("if the file is UTF-16, save it as UTF-8");
  }
  // Files that were joined with `cat` have a byte order mark at the start of each part.
  line = absl::StripPrefix(line, kByteOrderMark);
  const std::vector<std::string> words =
      SplitWords(absl::StrReplaceAll(line.substr(0, line.find('#')), {{kNoBreakSpace, " "}}));
  if (words.empty()) return absl::OkStatus();
  for (size_t i = 1; i < words.size(); ++i) {
    if (IsNumber(words[i]) || IsSetting(words[i])) continue;
    return UsageError(absl::StrCat(Quoted(words[i]), " follows the host ", Quoted(words[0]),
                                   ", but is not a setting such as `slots=8`"));
  }
  return hosts.Add(words[0], {words.begin() + 1, words.end()});
}

absl::StatusOr<std::vector<std::string>> ParseLogins(absl::string_view text) {
  HostCollector hosts;
  const std::string lines = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    ++number;
    const absl::Status added = AddLine(line, hosts);
    if (added.ok()) continue;
    Error error(added);
    if (error.hint().empty()) error.Hint(kHostFileHint);
    return error.During(absl::StrCat("line ", number));
  }
  return hosts.Finish();
}

}  // namespace

std::vector<std::string> HostsOf(std::vector<std::string> logins) {
  for (std::string& login : logins) {
    login = login.substr(0, login.find(' '));
    login.erase(0, login.find('@') + 1);
  }
  return logins;
}

absl::StatusOr<std::vector<std::string>> ParseHostFile(absl::string_view text) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> logins, ParseLogins(text));
  return HostsOf(std::move(logins));
}

absl::StatusOr<std::vector<std::string>> ReadHosts(const std::string& list_or_path) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> logins, ReadLogins(list_or_path));
  return HostsOf(std::move(logins));
}

absl::StatusOr<std::vector<std::string>> ReadLogins(const std::string& list_or_path) {
  std::error_code ignored;
  const std::filesystem::file_status file = std::filesystem::status(list_or_path, ignored);
  if ((exists(file) && !is_directory(file)) || LooksLikeFile(list_or_path)) {
    const absl::StatusOr<std::string> text = ReadFile(list_or_path);
    if (!text.ok()) {
      return UsageError(Error(text.status()).headline())
          .Hint("give a host file that every node can read, or a list such as gpu-[01-04]");
    }
    absl::StatusOr<std::vector<std::string>> hosts = ParseLogins(*text);
    if (!hosts.ok()) return Error(hosts.status()).During(Quoted(list_or_path));
    return hosts;
  }
  HostCollector hosts;
  if (const absl::Status added = hosts.Add(list_or_path); !added.ok()) {
    return Error(added).Hint("write a list such as gpu-[01-04],login, or give a host file's name");
  }
  return hosts.Finish();
}

}  // namespace muster
