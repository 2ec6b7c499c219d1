// Each file in transcripts/ tells stories of a simulated cluster. Lines that start at the margin
// are commands or comments, and the indented ones are what users would see, after the time in
// seconds. Run with MUSTER_REWRITE=1 to rewrite the indented lines, and review the diff.
//
//   cluster [hosted|file|durable]     begins a story, with the default silence limit of 30 s
//   start HOST... [NAME=VALUE...]     starts launchers; see ApplySetting()
//   run TIME                          lets time pass
//   finish|fail HOST...               the host's workers exit with code 0, or one with code 7
//   hang|resume HOST...               its first worker hangs before a collective, or goes on
//   import|imported HOST...           its fork server begins to import PyTorch, or has finished
//   time-out HOST...                  one of its workers dies of PyTorch's timeout
//   crash|alarm HOST...               one of its workers dies of SIGSEGV, or of SIGALRM
//   term|usr1|kill|kill-all HOST...   signals a launcher; kill-all kills its keeper too
//   pause|isolate HOST...             pauses a launcher or the store, or cuts a host off
//   cut HOST from HOST...             cuts those paths in both directions
//   heal, kill-store, start-store
//   break|break-check|mend HOST...    its workers fail after a second, or its checks fail
//   stop, restart, history, logs RANK [ATTEMPT], exclude|undo HOST...
//                                     a user gives that command
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/time.h"
#include "proto/attempt_result.h"
#include "proto/operations.h"
#include "tests/launcher/agent/simulator/cluster.h"

namespace muster::sim {
namespace {

using Words = std::vector<std::string>;

void ApplySetting(const std::string& name, const std::string& value, NodeOptions& options) {
  const auto number = [](const std::string& text) {
    return static_cast<uint32_t>(std::stoul(text));
  };
  if (name == "nodes") {
    const Words ends = absl::StrSplit(value, ':');
    options.nodes_min = number(ends.front());
    options.nodes_max = number(ends.back());
  } else if (name == "restarts") {
    options.max_restarts = number(value);
  } else if (name == "node-rank") {
    options.node_rank = number(value);
  } else if (name == "arguments") {
    options.arguments = value;
  } else if (name == "job") {
    options.is_named = true;
  } else if (name == "launch") {
    options.launch_id = value;
  } else if (name == "broken") {
    options.habits.cannot_start = true;
  } else if (name == "watched") {
    options.habits.is_watched = true;
  } else if (name == "hang-timeout") {
    options.watch.hang_timeout = *ParseDuration(value);
  } else if (name == "failing") {
    options.habits.failure = [value](const v1::AttemptInfo& /*attempt*/, uint32_t rank) {
      return value == "all" || value == std::to_string(rank) ? 7 : 0;
    };
  } else if (name == "fails-after") {
    options.habits.time_to_fail = [time = *ParseDuration(value)] { return time; };
  } else if (name == "check") {
    options.check_interval = *ParseDuration(value);
  } else if (name == "late") {
    options.is_unchecked = true;
  } else if (name == "delay-cap") {
    options.restarts.delay_cap = *ParseDuration(value);
  } else if (name == "refill") {
    options.restarts.refill_after = *ParseDuration(value);
  } else if (name == "fatal") {
    options.restarts.fatal_exit_codes = {std::stoi(value)};
  } else if (name == "timeout") {
    options.timeout = *ParseDuration(value);
  } else if (name == "last-call") {
    options.last_call = *ParseDuration(value);
  } else {
    Require(name == "stop-time", "unknown setting " + name);
    options.habits.stop_time = *ParseDuration(value);
  }
}

// Returns the request of a command of muster, or nullopt if `verb` is none.
std::optional<v1::Request> RequestOf(const std::string& verb, const Words& words) {
  v1::Request request;
  if (verb == "stop") request.mutable_stop();
  if (verb == "restart") request.mutable_restart();
  if (verb == "history") request.mutable_history();
  if (verb == "logs") {
    request.mutable_logs()->set_rank(static_cast<uint32_t>(std::stoul(words.at(0))));
    request.mutable_logs()->set_attempt(words.size() > 1 ? std::stoul(words[1]) : 0);
  }
  if (verb == "exclude" || verb == "undo") {
    request.mutable_exclude()->mutable_hosts()->Assign(words.begin(), words.end());
    request.mutable_exclude()->set_undo(verb == "undo");
  }
  SetTimeout(request, absl::Minutes(1));
  return request.op_case() == v1::Request::OP_NOT_SET ? std::nullopt : std::optional(request);
}

std::string Render(const v1::Reply& reply) {
  if (reply.has_error()) return "error: " + ToError(reply.error()).Text();
  if (reply.has_output()) return reply.output().data();
  std::string text = reply.has_warning() ? "warning: " + reply.warning().message() + "\n" : "";
  for (const v1::AttemptRecord& attempt : reply.history().attempts()) {
    absl::StrAppend(&text, "attempt ", attempt.number(), " on ", attempt.hosts(), ", ",
                    DescribeDuration(FromProto(attempt.duration())), ": ",
                    Describe(attempt.result()),
                    attempt.has_culprit() ? "; culprit: " + Describe(attempt.culprit()) : "", "\n");
    for (const std::string& note : attempt.notes()) absl::StrAppend(&text, "  note: ", note, "\n");
  }
  for (const v1::Exclusion& exclusion : reply.history().exclusions())
    absl::StrAppend(&text, Describe(exclusion), "\n");
  return text + (reply.history().run_id().empty() ? "no run" : DescribeRun(reply.history()));
}

class Story {
 public:
  Story(const Words& words, std::ostream& log) : cluster_(OptionsOf(words, log), counts_) {}

  void Do(const std::string& verb, const Words& words) {
    if (verb == "start") return Start(words);
    if (verb == "run") return cluster_.Run(*ParseDuration(words.at(0)));
    if (verb == "heal") return cluster_.Heal();
    if (verb == "kill-store") return cluster_.KillStore();
    if (verb == "start-store") return cluster_.StartStore();
    if (verb == "cut") return Cut(words);
    if (const std::optional<v1::Request> request = RequestOf(verb, words)) {
      return cluster_.Call(cluster_.nodes().front().job(), *request,
                           [this](const v1::Reply& reply) { cluster_.Log("desk", Render(reply)); });
    }
    for (const std::string& host : words) DoToHost(verb, host);
  }

 private:
  static ClusterOptions OptionsOf(const Words& words, std::ostream& log) {
    const std::string kind = words.empty() ? "" : words[0];
    return {.store_kind = kind == "hosted" ? launcher::StoreKind::kHosted
                          : kind == "file" ? launcher::StoreKind::kMovable
                                           : launcher::StoreKind::kServed,
            .is_durable = kind == "durable",
            .log = &log};
  }

  void Start(const Words& words) {
    NodeOptions options;
    Words hosts;
    for (const std::string& word : words) {
      const Words parts = absl::StrSplit(word, '=');
      parts.size() == 1 ? hosts.push_back(word) : ApplySetting(parts[0], parts[1], options);
    }
    for (const std::string& host : hosts)
      latest_[host] = &cluster_.StartNode(cluster_.HostNamed(host), options);
  }

  void Cut(const Words& words) {
    const Host& one = cluster_.HostNamed(words.at(0));
    for (size_t i = 2; i < words.size(); ++i) {
      cluster_.world().Cut(one, cluster_.HostNamed(words[i]));
      cluster_.world().Cut(cluster_.HostNamed(words[i]), one);
    }
  }

  void DoToHost(const std::string& verb, const std::string& host) {
    if (verb == "pause" && host == "store")
      return cluster_.Pause(cluster_.store()->process(), true);
    SimulatedNode& node = *latest_.at(host);
    if (verb == "finish" || verb == "fail") {
      Require(node.has_workers(), host + " has no workers");
      node.keeper()->ExitWorker(verb == "fail" ? 7 : 0);
    } else if (verb == "time-out") {
      node.keeper()->ExitWorker(1, /*is_secondary=*/true);
    } else if (verb == "crash" || verb == "alarm") {
      node.keeper()->ExitWorker(verb == "crash" ? -SIGSEGV : -SIGALRM);
    } else if (verb == "hang" || verb == "resume") {
      node.keeper()->Hang(verb == "hang");
    } else if (verb == "import" || verb == "imported") {
      node.Deliver(launcher::Preloading{verb == "import" ? "`torch`" : ""});
    } else if (verb == "term" || verb == "usr1") {
      node.Signal(verb == "term" ? SIGTERM : SIGUSR1);
    } else if (verb == "kill" || verb == "kill-all") {
      node.Kill(verb == "kill-all");
    } else if (verb == "break" || verb == "mend") {
      node.host().failure_code = verb == "break" ? 7 : 0;
    } else if (verb == "break-check") {
      node.host().fails_checks = true;
    } else if (verb == "pause") {
      cluster_.Pause(node.process(), true);
    } else {
      Require(verb == "isolate", "unknown command " + verb);
      node.host().isolated = true;
    }
  }

  Counts counts_;
  Cluster cluster_;
  std::map<std::string, SimulatedNode*> latest_;
};

std::string Replay(const std::string& transcript) {
  std::ostringstream output;
  std::optional<Story> story;
  std::istringstream input(transcript);
  for (std::string line; std::getline(input, line);) {
    if (line.starts_with(" ")) continue;
    output << line << "\n";
    if (line.empty() || line.starts_with("#")) continue;
    Words words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    const std::string verb = words.front();
    words.erase(words.begin());
    if (verb == "cluster") {
      story.emplace(words, output);
    } else {
      story.value().Do(verb, words);
    }
  }
  return output.str();
}

Words TranscriptNames() {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(TRANSCRIPT_DIR))
    names.insert(entry.path().stem());
  return {names.begin(), names.end()};
}

class LauncherTranscript : public testing::TestWithParam<std::string> {};

TEST_P(LauncherTranscript, IsReproduced) {
  const std::string path = std::string(TRANSCRIPT_DIR) + "/" + GetParam() + ".txt";
  std::ostringstream expected;
  expected << std::ifstream(path).rdbuf();
  const std::string actual = Replay(expected.str());
  if (std::getenv("MUSTER_REWRITE") != nullptr) {
    std::ofstream(path) << actual;
  } else {
    EXPECT_EQ(expected.str(), actual);
  }
}

INSTANTIATE_TEST_SUITE_P(Agent, LauncherTranscript, testing::ValuesIn(TranscriptNames()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace muster::sim
