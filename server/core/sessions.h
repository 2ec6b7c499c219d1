// The life of each client that has a session: hello, breaks and returns, goodbye or loss.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "server/core/contests.h"
#include "server/core/job_table.h"

namespace muster::core {

class Sessions {
 public:
  // `hang_up` closes a link without a Closed command following.
  Sessions(Context& context, JobTable& jobs, Contests& contests,
           std::function<void(LinkId)> hang_up);

  // Binds `link` to the hello's client, new or known. Null if the link should be closed: the
  // client is forgotten, or a later hello has overtaken this one. `process` is the hello's,
  // completed. `is_recorded` is false while the disk takes no changes.
  ClientPtr Greet(LinkId link, const v1::Request& request, v1::Process process, std::string job,
                  const Rights& rights, bool is_recorded);
  // Adds a client from before a restart, which has yet to come back.
  void Adopt(const ClientPtr& client);
  void OnDisconnect(const ClientPtr& client);
  void OnGoodbye(const Call& call);
  // Gives up on a client at once.
  void Drop(const ClientPtr& client);

  size_t size() const { return sessions_.size(); }

 private:
  struct Session {
    ClientPtr client;
    // While it has no link: when it will be lost, and then forgotten.
    Timer timer;
  };
  using Table = std::map<std::string, Session>;

  void Cut(Client& client);
  void AwaitReturn(Table::iterator session);
  void Lose(Table::iterator session);
  void Forget(Table::iterator session);

  Context& context_;
  JobTable& jobs_;
  Contests& contests_;
  const std::function<void(LinkId)> hang_up_;
  // By the id that the client chose.
  Table sessions_;
  // By serial.
  std::map<uint64_t, Table::iterator> lost_;
};

}  // namespace muster::core
