// libFuzzer's targets, one for each parser of outside input. MUSTER_FUZZ_TARGET picks one, and
// scripts/fuzz runs them. Each checks a property, besides not crashing.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/address.h"
#include "base/host_file.h"
#include "base/host_list.h"
#include "base/rank_set.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "server/core/store.h"
#include "server/core/torch/codec.h"
#include "server/net/http_message.h"
#include "server/net/sniff.h"
#include "server/net/tls_sniff.h"

namespace muster {
namespace {

void Expect(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", property);
  std::abort();
}

void ExpectPrintable(const std::string& text) {
  Expect(Printable(text) == text, "what is shown to people is printable");
}

// What a store sends back, and "!" where it hangs up.
std::string TorchReplies(absl::string_view input, size_t piece_bytes) {
  const absl::Time now = absl::UnixEpoch();
  core::Store store({.store_id = "", .limits = {.job_bytes = 1 << 20}}, now);
  std::string replies;
  bool more = false;
  const auto apply = [&](core::Command command, absl::Time time) {
    for (const core::Effect& effect : store.Apply(std::move(command), time)) {
      if (const auto* output = std::get_if<core::TorchOutput>(&effect)) {
        replies += output->bytes;
        more = more || output->more;
      }
      if (const auto* event = std::get_if<core::Event>(&effect)) ExpectPrintable(event->text);
      if (std::holds_alternative<core::HangUp>(effect)) replies += "!";
    }
  };
  apply(core::TorchOpened{1, Ip::Loopback(), "job"}, now);
  std::string magic(1, static_cast<char>(core::torch::Op::kValidate));
  core::torch::AppendNumber(magic, core::torch::kMagic, sizeof(uint32_t));
  apply(core::TorchInput{1, magic}, now);
  for (size_t at = 0; at < input.size(); at += piece_bytes) {
    apply(core::TorchInput{1, std::string(input.substr(at, piece_bytes))}, now);
    while (std::exchange(more, false)) apply(core::TorchInput{1, ""}, now);
  }
  apply(core::Tick{}, now + absl::Seconds(5));
  apply(core::Closed{1}, now + absl::Seconds(5));
  return replies;
}

void TorchWire(absl::string_view input) {
  Expect(TorchReplies(input, input.size() + 1) == TorchReplies(input, 1 + input.size() % 13),
         "replies do not depend on how requests are cut into packets");
}

// Requests with "||" between them, which two sessions take turns to send.
void Requests(absl::string_view input) {
  absl::Time now = absl::UnixEpoch();
  const core::Options options = {.store_id = "s", .file_limit = 100, .durable = true};
  core::Store store(options, now);
  for (const core::LinkId link : {0U, 1U}) {
    v1::Request hello;
    hello.mutable_hello()->set_client_id(std::string(16 + link, 'c'));
    store.Apply(core::Opened{link, Ip::Loopback(), false}, now);
    store.Apply(core::Received{link, hello}, now);
  }
  for (uint64_t id = 0; const absl::string_view bytes : absl::StrSplit(input, "||")) {
    v1::Request request;
    request.set_id(++id);
    if (!request.MergeFromString(std::string(bytes))) continue;
    now += absl::Milliseconds(500);
    for (const core::Effect& effect : store.Apply(core::Received{id % 2, request}, now)) {
      if (const auto* event = std::get_if<core::Event>(&effect)) ExpectPrintable(event->text);
    }
  }
  store.ViewJob("default");
  std::vector<core::Record> records = store.TakeChanges();
  std::erase_if(records, [](const core::Record& record) { return !record.value; });
  Expect(core::Store::Load(options, records, now).ok(), "what a store saves, it can load");
  store.Apply(core::Tick{}, now + absl::Hours(1));
}

void Sniffing(absl::string_view input) {
  net::Protocol decided = net::Protocol::kUndecided;
  for (size_t size = 0; size <= std::min(input.size(), 2 * net::kSniffBytes); ++size) {
    const net::Protocol now = net::Sniff(input.substr(0, size));
    Expect(decided == net::Protocol::kUndecided || now == decided, "a decision stands");
    Expect(size < net::kSniffBytes || now != net::Protocol::kUndecided, "enough bytes decide");
    decided = now;
  }
  if (decided != net::Protocol::kTls) return;
  Expect(
      net::SniffTls(input) != net::Protocol::kUndecided || input.size() < net::kTlsRecordBytesMax,
      "a whole TLS record decides");
}

void Http(absl::string_view input) {
  net::HttpRequest::IsComplete(input);
  if (const auto request = net::HttpRequest::Parse(input)) {
    Expect(request->Parameter("job").value_or("").size() <= request->query.size(),
           "decoding never lengthens");
    Expect(request->authorization.find('\n') == std::string::npos, "a header is one line");
  }
}

// And the other short things that people type.
void Addresses(absl::string_view input) {
  if (const auto endpoint = Endpoint::Parse(input); endpoint.ok()) {
    const auto again = Endpoint::Parse(endpoint->ToString());
    Expect(again.ok() && again->host == endpoint->host && again->port == endpoint->port,
           "an address reads back as it is printed");
  }
  if (const auto ip = Ip::Parse(input)) {
    Expect(Ip::Parse(ip->ToString()) == ip, "an IP address reads back");
    Expect(Subnet::Parse(ip->ToString())->Contains(*ip), "a range of one holds its address");
  }
  Subnet::Parse(input).IgnoreError();
  if (const auto ranks = RankSet::Parse(input); ranks.ok()) {
    Expect(*RankSet::Parse(ranks->ToString()) == *ranks, "ranks read back");
  }
  if (const auto time = ParseDuration(input); time.ok()) {
    Expect(*time >= absl::ZeroDuration() && !DescribeDuration(*time).empty(),
           "no time is negative");
  }
  ParseBytes(input).IgnoreError();
}

bool HasLongRange(absl::string_view list) {
  double hosts = 1;
  for (const absl::string_view end : absl::StrSplit(list, '-')) {
    hosts *= std::max(
        1.0, std::strtod(std::string(end.substr(0, end.find_first_not_of("0123456789"))).c_str(),
                         nullptr));
  }
  // Those beyond any limit are refused quickly.
  return hosts > 500 && hosts < 1e18;
}

void HostLists(absl::string_view input) {
  // Ranges of thousands take all the time, and show nothing that short ones do not.
  if (HasLongRange(input)) return;
  if (const auto listed = ParseHostFile(input); listed.ok()) {
    Expect(ParseHostFile(absl::StrJoin(*listed, "\n")) == listed,
           "a host file and its plain form name the same hosts");
  }
  const auto hosts = ExpandHosts(input);
  if (!hosts.ok() || hosts->empty() || hosts->size() > 1000) return;
  const auto again = ExpandHosts(FoldHosts(*hosts));
  Expect(again.ok() &&
             std::set(again->begin(), again->end()) == std::set(hosts->begin(), hosts->end()),
         "a folded list names the same hosts");
}

using Target = void (*)(absl::string_view);

Target ChooseTarget() {
  const std::map<std::string, Target> targets = {
      {"torch_wire", TorchWire}, {"requests", Requests},   {"sniffing", Sniffing}, {"http", Http},
      {"addresses", Addresses},  {"host_lists", HostLists}};
  return targets.at(Env("MUSTER_FUZZ_TARGET").value_or(""));
}

}  // namespace
}  // namespace muster

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const muster::Target kTarget = muster::ChooseTarget();
  kTarget({reinterpret_cast<const char*>(data), size});
  return 0;
}
