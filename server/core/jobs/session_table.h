// The life of each client that has a session: hello, breaks and returns, goodbye or loss.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "server/core/jobs/job_table.h"
#include "server/core/sessions/conflict_resolver.h"

namespace muster::core {

class SessionTable {
 public:
  // `hang_up` closes a link without a Closed command following.
  SessionTable(Context& context, JobTable& jobs, ConflictResolver& conflict_resolver,
               std::function<void(LinkId)> hang_up);

  // Binds `link` to the hello's client, new or known. Null if the link should be closed: the
  // client is forgotten, or a later hello has overtaken this one. `process` is the hello's,
  // completed. `is_recorded` is false while the disk takes no changes.
  SessionPtr OnHello(LinkId link, const v1::Request& request, v1::Process process, std::string job,
                     const Rights& rights, bool is_recorded);
  // Adds a client from before a restart, which has yet to come back.
  void AddLoaded(const SessionPtr& session);
  void OnDisconnect(const SessionPtr& session);
  void OnGoodbye(const Call& call);
  // Gives up on a client at once.
  void Drop(const SessionPtr& session);

  size_t size() const { return sessions_.size(); }

 private:
  struct Entry {
    SessionPtr session;
    // While it has no link: when it will be lost, and then forgotten.
    Timer timer;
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
  // By serial.
  std::map<uint64_t, Table::iterator> lost_;
};

}  // namespace muster::core
