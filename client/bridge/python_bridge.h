// The process behind a Python client: `muster python-bridge ADDRESS JOB`, with a Unix socket as its
// standard input. It holds the session, so the client needs neither gRPC nor threads, and stays in
// touch with the store whatever its interpreter is doing. Only python/muster may rely on this.
//
// The bridge reads one line of JSON, with the program's `token`, `command`, `all_attempts` and
// `job_is_unnamed`. It writes one, with its `version`, which the package checks, and either an
// `error` or the `address`, the `job`, `job_is_named`, `job_token`, `join_variables`, and this
// host's `network` and `host_addresses`. Then each byte that it reads carries a socket, which is a
// channel for one call at a time. Closing a channel cancels its call. A byte without a socket means
// goodbye. If the parent dies without one, so does the bridge, and the store sees a crash.
//
// A call has three parts: a line with a verb, a space and JSON; a line of sizes; and the raw bytes
// of its keys and values, which are not in the JSON. The second line names each field of the
// operation that holds bytes, followed by the size of each of its items, as in "key 3 value 100".
// The items of `entries` are keys and values in turn. If the sizes add up to more than 64 KiB, the
// bytes are sent only after an empty Reply, and not at all after a Reply with an error.
//
// A call is answered by Replies, of which all but the last are progress. Each is a line of JSON, a
// line with the sizes of its `values`, and their raw bytes. These are the verbs:
//
//   call      A Request for the store, whose `waited` holds the call's timeout.
//   join      The fields of JoinOptions with times in seconds, and `variables`.
//   launched  Only `variables`. The reply's `number` is 1 if they are those of a worker that
//             `muster run` started for this job, and otherwise 0.
//
// `variables` holds the program's present values of the `join_variables`. The bridge's own
// environment cannot be used, since a program may set RANK after it has made its client.
#pragma once

#include <string>
#include <vector>

namespace muster::bridge {

inline constexpr const char* kBridgeCommand = "python-bridge";

// Runs the bridge, and must be called on the main thread. It owns the session, and starts a thread
// for each channel. It returns an exit code only if it cannot start, and otherwise ends the process
// itself.
int RunBridge(const std::vector<std::string>& arguments);

}  // namespace muster::bridge
