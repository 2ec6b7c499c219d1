#include "tests/server/core/transcript_runner.h"

#include <tuple>

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/time.h"
#include "proto/messages.h"

namespace muster::core {
namespace {

using google::protobuf::TextFormat;

constexpr int64_t kNoonOfNewYear2026 = 1767268800;
constexpr uint64_t kFileLimit = 1032;

std::string Text(const v1::Reply& reply) {
  if (reply.has_error()) {
    return absl::StrCat(v1::Problem::Code_Name(reply.error().code()), ": ",
                        ToStatus(reply.error()).message());
  }
  if (reply.has_progress()) return absl::StrCat("waiting: ", ToStatus(reply.progress()).message());
  if (reply.has_hello()) return reply.hello().resumed() ? "resumed" : "";
  v1::Reply shown = reply;
  if (shown.has_membership()) shown.mutable_membership()->clear_torch_prefix();
  shown.clear_warning();
  if (shown.has_status()) shown.mutable_status()->clear_version();
  TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  std::ignore = printer.PrintToString(shown, &text);
  if (reply.has_warning()) absl::StrAppend(&text, "warning: ", ToStatus(reply.warning()).message());
  return text.empty() ? "ok" : std::string(absl::StripAsciiWhitespace(text));
}

}  // namespace

TranscriptRunner::TranscriptRunner(const std::string& owner_job)
    : now_(absl::FromUnixSeconds(kNoonOfNewYear2026)),
      store_({.store_id = "store-1", .seed = 1, .owner_job = owner_job, .file_limit = kFileLimit},
             now_) {}

std::string TranscriptRunner::Play(const std::string& line) {
  const std::vector<std::string> words = absl::StrSplit(line, ' ');
  const std::string& verb = words[0];
  line_ = line;
  if (verb == "connect") {
    Connect(words);
  } else if (verb == "token") {
    const bool applicant = words.at(2) == "none";
    rights_[words.at(1)] = {applicant ? store_.options().owner_job : words.at(2), applicant};
  } else if (verb == "advance") {
    const absl::Time until = now_ + ParseDuration(words.at(1)).value();
    // As a real loop would, so that a wrong next_tick() shows as a late or missing effect.
    while (store_.next_tick() <= until) {
      now_ = std::max(now_, store_.next_tick());
      Apply(Tick{});
    }
    now_ = until;
  } else if (verb == "resend") {
    Apply(Received{clients_.at(words.at(1)).link, clients_.at(words.at(1)).last_request});
  } else if (verb == "cut") {
    Apply(Closed{clients_.at(words.at(1)).link});
  } else if (verb == "mute") {
    clients_.at(words.at(1)).mute = true;
  } else if (verb == "stopping") {
    clients_.at(words.at(1)).stopping = true;
  } else if (verb == "shutdown") {
    Apply(Shutdown{});
  } else {
    if (verb == "unary") clients_[verb].link = Open(verb, true);
    SendAs(verb, line.substr(verb.size()));
  }
  while (!pongs_.empty()) {
    for (Received& pong : std::exchange(pongs_, {})) Apply(std::move(pong));
  }
  return std::exchange(output_, "");
}

LinkId TranscriptRunner::Open(const std::string& name, bool unary) {
  const LinkId link = names_.size() + 1;
  names_[link] = name;
  Apply(Opened{link, Ip::Loopback(), unary, rights_[name]});
  return link;
}

void TranscriptRunner::Connect(const std::vector<std::string>& words) {
  const std::string& name = words.at(1);
  Client& client = clients_[name];
  v1::HelloRequest& hello = *client.hello.mutable_hello();
  if (client.link == 0) {
    hello.set_client_id("the client called " + name);
    hello.mutable_process()->set_host(words.size() > 2 ? words[2] : "node1");
    hello.mutable_process()->set_pid(static_cast<uint32_t>(100 + clients_.size()));
    hello.set_job(words.size() > 3 ? words[3] : "llama");
  } else {
    hello.set_store_id("store-1");
    hello.clear_unanswered();
    hello.add_unanswered(client.last_id);
  }
  client.link = Open(name, false);
  Apply(Received{client.link, client.hello});
}

void TranscriptRunner::SendAs(const std::string& name, const std::string& text) {
  Client& client = clients_.at(name);
  v1::Request request;
  ASSERT_TRUE(TextFormat::ParseFromString(text, &request)) << text;
  if (!request.has_cancel()) {
    request.set_id(++client.last_id);
    client.last_request = request;
  }
  Apply(Received{client.link, request});
}

void TranscriptRunner::Apply(Command command) {
  for (const Effect& effect : store_.Apply(std::move(command), now_)) {
    std::visit([this](const auto& specific) { Show(specific); }, effect);
  }
  // This is a failure and no part of the output, so that refreshing a transcript cannot record it.
  EXPECT_EQ(store_.CheckInvariants(), absl::OkStatus()) << "after: " << line_;
}

void TranscriptRunner::Show(const Send& send) {
  const std::string& name = names_.at(send.link);
  if (const std::string text = Text(*send.reply); !text.empty()) {
    absl::StrAppend(&output_, "  ", name, " <- ", absl::StrReplaceAll(text, {{"\n", "\n    "}}),
                    "\n");
  }
  if (const Client& client = clients_.at(name); send.reply->ping() && !client.mute) {
    v1::Request pong;
    pong.mutable_pong()->set_stopping(client.stopping);
    pongs_.push_back({send.link, pong});
  }
}

void TranscriptRunner::Show(const HangUp& hang_up) {
  absl::StrAppend(&output_, "  ", names_.at(hang_up.link), " is hung up on\n");
}

void TranscriptRunner::Show(const Event& event) {
  absl::StrAppend(&output_, "  log: ", event.text, "\n");
}

}  // namespace muster::core
