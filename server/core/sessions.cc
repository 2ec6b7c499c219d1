#include "server/core/sessions.h"

#include "base/limits.h"
#include "base/version.h"
#include "proto/messages.h"
#include "proto/problem.h"

namespace muster::core {
namespace {

SharedReply Greeting(const Options& options, bool resumed, uint64_t recorded_generation = 0) {
  auto reply = std::make_shared<v1::Reply>();
  v1::HelloReply& hello = *reply->mutable_hello();
  hello.set_store_id(options.store_id);
  hello.set_version(Version());
  hello.set_resumed(resumed);
  hello.set_recorded_generation(recorded_generation);
  *hello.mutable_silence_limit() = ToProto(options.limits.silence);
  return reply;
}

// Returns the refusal if this caller may not resume the client's session.
std::optional<v1::Problem> Resume(Client& client, const v1::HelloRequest& hello,
                                  const Rights& rights) {
  if (!client.TakeRights(rights)) {
    return MakeProblem(v1::Problem::DENIED, "that session is another client's", {},
                       "choose a random client_id");
  }
  if (hello.recorded_generation() <= client.generation()) return std::nullopt;
  return MakeProblem(
      v1::Problem::STATE_LOST, "the store has gone back to an older copy of its state",
      {"what this client has read or written since then may be undone"}, "start the job again");
}

}  // namespace

Sessions::Sessions(Context& context, JobTable& jobs, Contests& contests,
                   std::function<void(LinkId)> hang_up)
    : context_(context), jobs_(jobs), contests_(contests), hang_up_(std::move(hang_up)) {
  context.forget_lost = [this](const std::string& job) {
    for (auto next = lost_.begin(); next != lost_.end();) {
      const Table::iterator session = (next++)->second;
      if (session->second.client->job() == job) Forget(session);
    }
  };
}

ClientPtr Sessions::Greet(LinkId link, const v1::Request& request, v1::Process process,
                          std::string job, const Rights& rights, bool is_recorded) {
  // It gets no new session: if it missed this reply, its next hello would seem to resume the old.
  if (!request.hello().store_id().empty() && !sessions_.contains(request.hello().client_id())) {
    context_.effects.emplace_back(Send{link, request.id(), Greeting(context_.options, false)});
    return nullptr;
  }
  const auto [session, is_new] = sessions_.try_emplace(request.hello().client_id());
  if (is_new) {
    session->second.client =
        std::make_shared<Client>(context_, ++context_.last_serial, session->first,
                                 std::move(process), std::move(job), rights);
    session->second.client->StartSession();
  }
  ClientPtr client = session->second.client;
  if (const auto refusal = is_new ? std::nullopt : Resume(*client, request.hello(), rights)) {
    context_.effects.emplace_back(Send{link, request.id(), ErrorReply(*refusal)});
    return nullptr;
  }
  if (!client->Accept(request.hello())) return nullptr;
  Cut(*client);
  session->second.timer = {};
  lost_.erase(client->serial());
  client->Connect(link);

  client->Notify(request.id(),
                 Greeting(context_.options, !is_new, is_recorded ? client->generation() : 0));
  if (Job* own = jobs_.Find(client->job())) own->Reinstate(*client);
  contests_.Settle(*client, /*alive=*/true);
  return client;
}

void Sessions::Adopt(const ClientPtr& client) {
  client->StartSession();
  AwaitReturn(sessions_.try_emplace(client->id(), Session{client, {}}).first);
}

void Sessions::OnDisconnect(const ClientPtr& client) {
  Job* job = jobs_.Find(client->job());
  if (job != nullptr && context_.now >= context_.amnesty_end) job->Suspect(*client);
  AwaitReturn(sessions_.find(client->id()));
  contests_.Settle(*client, /*alive=*/false);
}

void Sessions::OnGoodbye(const Call& call) {
  const ClientPtr& client = call.client();
  call.Succeed();
  client->AbortAll(MakeProblem(v1::Problem::CANCELLED, "the client was closed"));
  if (Job* job = jobs_.Find(client->job())) job->Remove(*client, v1::EXITED);
  Cut(*client);
  Forget(sessions_.find(client->id()));
  contests_.Settle(*client, /*alive=*/false);
}

void Sessions::Drop(const ClientPtr& client) {
  Cut(*client);
  if (const auto session = sessions_.find(client->id());
      session != sessions_.end() && session->second.client == client) {
    return Lose(session);
  }
  contests_.Settle(*client, /*alive=*/false);
}

void Sessions::Cut(Client& client) {
  if (const std::optional<LinkId> link = client.link()) hang_up_(*link);
  client.Disconnect();
}

void Sessions::AwaitReturn(Table::iterator session) {
  context_.AfterGrace(session->second.timer, kResumeGrace, [this, session] { Lose(session); });
}

void Sessions::Lose(Table::iterator session) {
  const ClientPtr client = session->second.client;
  if (Job* job = jobs_.Find(client->job())) job->Remove(*client, v1::LOST);
  if (lost_.size() == kLostClientsMax && !lost_.contains(client->serial())) {
    Forget(lost_.begin()->second);
  }
  lost_[client->serial()] = session;
  // Otherwise a job that keeps crashing after a large collective would fill the store.
  const absl::Duration memory =
      client->remembered_bytes() > kSmallBytes ? context_.options.limits.silence : kClientMemory;
  context_.AfterGrace(session->second.timer, memory, [this, session] { Forget(session); });
  contests_.Settle(*client, /*alive=*/false);
}

void Sessions::Forget(Table::iterator session) {
  Client& client = *session->second.client;
  client.EndSession();
  if (Job* job = jobs_.Find(client.job())) job->Forget(client);
  jobs_.SweepSoon();
  lost_.erase(client.serial());
  sessions_.erase(session);
}

}  // namespace muster::core
