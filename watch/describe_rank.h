// Words what ranks are doing and what they wait in. Whatever a worker has reported is cut short and
// made printable here.
//
// The functions are pure, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "base/rank_set.h"
#include "watch/waits.h"

namespace muster::watch {

using Frames = google::protobuf::RepeatedPtrField<v1::Frame>;

// A rank counts as idle while it stays below these, which leave room for a thread that logs.
inline constexpr uint32_t kIdleCpuPercent = 5;
inline constexpr uint64_t kIdleBytesPerSecond = 16384;

RankSet ToRankSet(const Ranks& ranks);
// Returns "rank 7" or "ranks 0-3,7". A long list ends like "and 500 more".
std::string NameRanks(const Ranks& ranks);
// Returns "rank 7 (gpu-01, pid 4121)" or "ranks 7-8 (gpu-[01-02])".
std::string NameWithHosts(const Reports& reports, const Ranks& ranks);

// Returns whether the frame is of Python itself or of an installed package.
bool IsLibrary(const v1::Frame& frame);
// Returns whether it is one in which a DataLoader's worker fetches a batch.
bool IsLoaderFetch(const v1::Frame& frame);
// Returns the innermost frame of the user's own code, or else of a package other than PyTorch, or
// else the innermost. It is null if there are no frames.
const v1::Frame* ChooseSite(const Frames& frames);
// Returns " at train.py:40 in `main`", or "" for a frame without a file.
std::string AtSite(const v1::Frame& frame);
// Returns whether the stack is that of a process that waits for its DataLoader's workers.
bool WaitsForLoader(const Frames& frames);

// Returns a phrase such as "is idle at train.py:40 in `main`".
std::string DescribeActivity(const RankReport& report);
// Quotes the first of the rank's exceptions, of which it must have one.
std::string DescribeException(const RankReport& report);
// Returns sentences on its CPU and I/O, its threads, its exception and its DataLoader.
std::vector<std::string> DescribeDetails(const RankReport& report);
// Returns a sentence for each different activity among `ranks`, the rarest first, up to a limit.
std::vector<std::string> DescribeActivities(const Reports& reports, const Ranks& ranks);

// Returns "the default group" or "group `2`".
std::string NameGroup(const std::string& name);
// Returns a phrase such as "all_reduce of 272 Float elements".
std::string DescribeCall(const Call& call);
// Returns a sentence such as "ranks 0-1 wait for rank 2 in all_reduce #23 of the default group".
std::string DescribeWait(const Reports& reports, const Wait& wait);

}  // namespace muster::watch
