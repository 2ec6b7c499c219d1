// Holds the resumable sessions, and takes each through its life. A session starts with a hello, may
// disconnect and resume any number of times, and ends with a goodbye or by being lost. A lost
// session is remembered for a while in case its client returns, and is then forgotten.
//
// The Store owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "server/core/jobs/job_table.h"
#include "server/core/sessions/conflict_resolver.h"

namespace muster::core {

class SessionTable {
 public:
  // `hang_up` closes a link. No Closed command follows for that link.
  SessionTable(Context& context, JobTable& jobs, ConflictResolver& conflict_resolver,
               std::function<void(LinkId)> hang_up);

  // Starts or resumes the hello's session on `link`, and answers the hello. Returns null if the
  // link should be closed, because the session was forgotten, the caller may not resume it, or a
  // later hello has overtaken this one.
  //
  // `process` is the hello's, with its address added.
  SessionPtr OnHello(LinkId link, const v1::Request& request, v1::Process process, std::string job,
                     const Rights& rights);
  // Adds a session that was loaded from disk, and whose client has yet to reconnect.
  void AddLoaded(const SessionPtr& session);
  void OnDisconnect(const SessionPtr& session);
  void OnGoodbye(const Call& call);
  // Counts a session as lost at once, without waiting for it to reconnect.
  void Drop(const SessionPtr& session);

  size_t size() const { return sessions_.size(); }

  void CheckInvariants(Invariants& invariants, const std::function<bool(LinkId)>& is_open) const;

 private:
  struct Entry {
    SessionPtr session;
    // Runs while the session has no link. It first marks the session as lost, and later forgets it.
    Timer timer;
    // Set if the session was loaded, until its client has reconnected.
    bool is_awaited = false;
  };
  using Table = std::map<std::string, Entry>;

  void HangUp(Session& session);
  void WaitForReconnect(Table::iterator entry);
  void MarkLost(Table::iterator entry);
  void Forget(Table::iterator entry);

  Context& context_;
  JobTable& jobs_;
  ConflictResolver& conflicts_;
  const std::function<void(LinkId)> hang_up_;
  // By the id that the client chose.
  Table sessions_;
  // The lost sessions, by serial, so that the oldest comes first.
  std::map<uint64_t, Table::iterator> lost_;
};

}  // namespace muster::core
