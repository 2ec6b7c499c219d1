// Replays the files in transcripts/. A line that starts with "## " begins a scenario on a new
// store, and a line that starts with "#" is a comment. An indented line is the expected output of
// the line above it, and TranscriptRunner plays every other line. Run this with MUSTER_REWRITE=1 to
// refresh the indented lines, and then review the diff.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/file_io.h"
#include "tests/server/core/transcript_runner.h"

namespace muster::core {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> TranscriptNames() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(TRANSCRIPT_DIR))
    names.push_back(entry.path().stem());
  return names;
}

using Transcript = ::testing::TestWithParam<std::string>;

TEST_P(Transcript, IsReproduced) {
  const fs::path path = fs::path(TRANSCRIPT_DIR) / (GetParam() + ".txt");
  const std::string recorded = ReadFile(path).value();
  std::optional<TranscriptRunner> runner;
  std::string played;
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(recorded, '\n'))) {
    if (absl::StartsWith(line, " ")) continue;
    played += line + "\n";
    if (absl::StartsWith(line, "## ")) runner.emplace();
    if (absl::string_view job = line; absl::ConsumePrefix(&job, "hosted ")) {
      runner.emplace(std::string(job));
    } else if (!line.empty() && line[0] != '#') {
      played += runner.value().Play(line);
    }
  }
  played.pop_back();
  if (Env("MUSTER_REWRITE")) {
    std::ofstream(path) << played;
    GTEST_SKIP() << "rewrote " << path;
  }
  EXPECT_EQ(played, recorded);
}

INSTANTIATE_TEST_SUITE_P(Core, Transcript, ::testing::ValuesIn(TranscriptNames()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace muster::core
