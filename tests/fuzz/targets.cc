// The libFuzzer targets, one for each parser of outside input. MUSTER_FUZZ_TARGET selects one, and
// scripts/fuzz runs them all. Besides not crashing, each must keep the properties that it passes to
// Expect().
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/address.h"
#include "base/byte_size.h"
#include "base/environment_variables.h"
#include "base/host_file.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "base/time.h"
#include "server/core/store.h"
#include "server/core/torch/codec.h"
#include "server/net/http_message.h"
#include "server/net/protocol_detection.h"
#include "server/net/tls_protocol_detection.h"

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

// Feeds `input` to a store's TCPStore protocol in pieces of `piece_bytes`. Returns what the store
// sends back, with a "!" where it closes the connection.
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
    Expect(store.CheckInvariants().ok(), "the core's invariants hold");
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

void TcpStoreProtocol(absl::string_view input) {
  Expect(TorchReplies(input, input.size() + 1) == TorchReplies(input, 1 + input.size() % 13),
         "replies do not depend on how requests are cut into packets");
}

// Splits `input` at "||" into encoded requests, which two sessions take turns to send.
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
    Expect(store.CheckInvariants().ok(), "the core's invariants hold");
  }
  store.ViewJob("default");
  std::vector<core::Record> records = store.TakeChanges();
  std::erase_if(records, [](const core::Record& record) { return !record.value; });
  Expect(core::Store::Load(options, records, now).ok(), "what a store saves, it can load");
  store.Apply(core::Tick{}, now + absl::Hours(1));
}

void ProtocolDetection(absl::string_view input) {
  net::Protocol decided = net::Protocol::kUndecided;
  for (size_t size = 0; size <= std::min(input.size(), 2 * net::kDetectionBytes); ++size) {
    const net::Protocol now = net::DetectProtocol(input.substr(0, size));
    Expect(decided == net::Protocol::kUndecided || now == decided, "a decision stands");
    Expect(size < net::kDetectionBytes || now != net::Protocol::kUndecided, "enough bytes decide");
    decided = now;
  }
  if (decided != net::Protocol::kTls) return;
  Expect(net::DetectTlsProtocol(input) != net::Protocol::kUndecided ||
             input.size() < net::kTlsRecordBytesMax,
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

// Covers addresses and the other short values that people type: ranks, durations and sizes.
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
  // A range beyond every limit is refused quickly, so it need not be skipped.
  return hosts > 500 && hosts < 1e18;
}

void HostLists(absl::string_view input) {
  // Ranges of thousands of hosts would take all the fuzzer's time, and show nothing that short ones
  // do not.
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
      {"torch_wire", TcpStoreProtocol}, {"requests", Requests},
      {"sniffing", ProtocolDetection},  {"http", Http},
      {"addresses", Addresses},         {"host_lists", HostLists}};
  return targets.at(Env("MUSTER_FUZZ_TARGET").value_or(""));
}

}  // namespace
}  // namespace muster

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const muster::Target kTarget = muster::ChooseTarget();
  kTarget({reinterpret_cast<const char*>(data), size});
  return 0;
}
