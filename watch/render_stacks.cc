#include "watch/render_stacks.h"

#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "watch/describe_rank.h"

namespace muster::watch {
namespace {

// With these, the stacks of any number of ranks fit on a screen of about 50 lines.
constexpr int kRarestShown = 4;
constexpr int kCommonestShown = 2;
constexpr int kFramesShown = 5;
constexpr size_t kHostsTextMax = 60;

Ranks ParseRanks(const std::string& text) {
  const std::vector<int> ranks = RankSet::Parse(text).value_or(RankSet()).ToVector();
  return {ranks.begin(), ranks.end()};
}

std::string RenderHeading(const v1::Stack& stack) {
  const Ranks ranks = ParseRanks(stack.ranks());
  std::string place = Printable(FoldHosts({stack.hosts().begin(), stack.hosts().end()}));
  if (place.size() > kHostsTextMax) place = Count(static_cast<size_t>(stack.hosts_size()), "host");
  if (stack.pid() != 0) absl::StrAppend(&place, ", pid ", stack.pid());
  return absl::StrCat(stack.part().empty() ? "" : Printable(stack.part()) + " of ",
                      ranks.size() > 1 ? absl::StrCat(ranks.size(), " alike: ") : "",
                      NameRanks(ranks), place.empty() ? "" : " (" + place + ")",
                      stack.remark().empty() ? "" : ": " + Printable(stack.remark()), "\n");
}

std::string RenderStack(const v1::Stack& stack, bool in_full) {
  std::string text = RenderHeading(stack);
  int shown = 0;
  for (const v1::Frame& frame : stack.frames()) {
    if (!in_full && shown > 0 && (IsLibrary(frame) || shown == kFramesShown)) continue;
    ++shown;
    absl::StrAppend(&text, "  ", Printable(frame.file()), ":", frame.line(), " in ",
                    Printable(frame.function()), "\n");
  }
  if (shown < stack.frames_size()) {
    absl::StrAppend(&text, "  (and ",
                    Count(static_cast<size_t>(stack.frames_size() - shown), "other frame"), ")\n");
  }
  return text + "\n";
}

}  // namespace

std::string RenderStacks(const v1::JobStacks& stacks, bool in_full) {
  std::string text;
  RankSet hidden = RankSet::Parse(stacks.omitted_ranks()).value_or(RankSet());
  for (int i = 0; i < stacks.stacks_size(); ++i) {
    if (in_full || i < kRarestShown || i >= stacks.stacks_size() - kCommonestShown) {
      text += RenderStack(stacks.stacks(i), in_full);
    } else {
      hidden.Add(RankSet::Parse(stacks.stacks(i).ranks()).value_or(RankSet()));
    }
  }
  if (!hidden.empty())
    absl::StrAppend(&text, "other stacks: ", NameRanks(ParseRanks(hidden.ToString())), "\n");
  absl::StrAppend(&text, "attempt ", stacks.attempt(), ", ", Count(stacks.world_size(), "rank"),
                  "; the innermost call comes first",
                  in_full ? "" : "; --rank R shows all of a rank's frames and threads", "\n");
  return text;
}

}  // namespace muster::watch
