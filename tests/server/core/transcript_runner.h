// Plays the lines of a transcript against the core, on a fake clock and on the calling thread. It
// checks the core's invariants after every command. A line is one of these:
//
//   connect NAME [HOST [JOB]]  opens a session, or resumes NAME's
//   token NAME JOB             NAME will connect with a token for JOB alone, or, if JOB is `none`,
//                              as an applicant
//   NAME REQUEST               sends a Request in protobuf's text format
//   unary REQUEST              sends one as a unary call
//   resend NAME                sends NAME's last request again, under the same id
//   cut NAME                   closes NAME's link without a goodbye
//   mute NAME, stopping NAME   changes how NAME answers pings
//   advance DURATION           moves the clock
//   shutdown
//   hosted JOB                 starts again, as a store that a node hosts for JOB
//
// Pids count from 101 in the order of connecting. No client acknowledges unless its request says
// so.
#pragma once

#include <map>
#include <string>

#include "server/core/store.h"

namespace muster::core {

class TranscriptRunner {
 public:
  explicit TranscriptRunner(const std::string& owner_job = "");

  // Returns what came of `line`: replies, hang-ups and the log.
  std::string Play(const std::string& line);

 private:
  struct Client {
    v1::Request hello;
    v1::Request last_request;
    LinkId link = 0;
    uint64_t last_id = 0;
    bool mute = false;
    bool stopping = false;
  };

  void Connect(const std::vector<std::string>& words);
  void SendAs(const std::string& name, const std::string& text);
  LinkId Open(const std::string& name, bool unary);
  void Apply(Command command);
  void Show(const Send& send);
  void Show(const HangUp& hang_up);
  void Show(const Event& event);
  // PyTorch's TCPStore protocol has tests of its own.
  template <typename Other>
  void Show(const Other& /*effect*/) {}

  absl::Time now_;
  Store store_;
  std::map<std::string, Client> clients_;
  std::map<std::string, Rights> rights_;
  std::map<LinkId, std::string> names_;
  std::vector<Received> pongs_;
  // The line that is being played, and its output so far.
  std::string line_;
  std::string output_;
};

}  // namespace muster::core
