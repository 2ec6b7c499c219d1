#include "server/core/persist/load_records.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "proto/messages.h"
#include "server/core/common/state.pb.h"

namespace muster::core {
namespace {

absl::Status Require(bool holds, absl::string_view otherwise) {
  return holds ? absl::OkStatus() : absl::DataLossError(otherwise);
}

class Loader {
 public:
  Loader(Context& context, JobTable& jobs, SessionTable& sessions, PortTable& ports)
      : context_(context), jobs_(jobs), sessions_(sessions), ports_(ports) {}

  // Records must come in the order of their kinds, and a job's attempts oldest first.
  absl::Status Add(Record& record) {
    switch (record.id.kind) {
      case RecordKind::kStore:
      case RecordKind::kCommit:
        return absl::OkStatus();
      case RecordKind::kKey:
        jobs_.Get(record.id.job).keys().Put(record.id.name, std::move(record.value).value_or(""));
        return absl::OkStatus();
      case RecordKind::kKeySuffix:
        return jobs_.Get(record.id.job)
            .keys()
            .LoadSuffix(record.id.name, std::move(record.value).value_or(""));
      case RecordKind::kKeyWriter:
        return Require(
            jobs_.Get(record.id.job).keys().SetWriter(record.id.name, record.value.value_or("")),
            "its key is missing");
      case RecordKind::kReply:
        return AddAs<state::Reply>(record);
      case RecordKind::kSession:
        return AddAs<state::Session>(record);
      case RecordKind::kMember:
        return AddAs<state::Member>(record);
      case RecordKind::kAttempt:
        return AddAs<state::Attempt>(record);
      case RecordKind::kSeries:
        return AddAs<state::Series>(record);
      case RecordKind::kAssignment:
        return AddAs<state::Assignment>(record);
      case RecordKind::kPort:
        return AddAs<state::Port>(record);
      case RecordKind::kRun:
        return AddAs<state::Run>(record);
      case RecordKind::kPastAttempt:
        return AddAs<state::PastAttempt>(record);
      case RecordKind::kTombstone:
        return Require(false, "it is a tombstone that has not been applied");
    }
    return Require(false, "it is of an unknown kind");
  }

 private:
  template <typename Message>
  absl::Status AddAs(const Record& record) {
    Message saved;
    MUSTER_RETURN_IF_ERROR(
        Require(record.value && saved.ParseFromString(*record.value), "it cannot be decoded"));
    return Add(record.id.job, saved);
  }

  // Makes sure that `serial` is not given out again, and returns it.
  uint64_t Reserve(uint64_t serial) {
    context_.last_serial = std::max(context_.last_serial, serial);
    return serial;
  }

  absl::Status Add(const std::string& /*job*/, state::Reply& saved) {
    replies_[saved.serial()] = std::make_shared<const CachedReply>(
        context_, std::make_shared<const v1::Reply>(std::move(*saved.mutable_reply())),
        Reserve(saved.serial()));
    return absl::OkStatus();
  }

  absl::Status Add(const std::string& job, state::Session& saved) {
    const SessionPtr& session = sessions_by_serial_[saved.serial()] = std::make_shared<Session>(
        context_, Reserve(saved.serial()), saved.client_id(), saved.process(), job);
    // Reserve the serials of replies whose record has gone too, or a new reply could be taken for
    // the old.
    for (const auto& remembered : saved.remembered()) Reserve(remembered.serial());
    session->Load(saved, replies_);
    sessions_.AddLoaded(session);
    return absl::OkStatus();
  }

  absl::Status Add(const std::string& /*job*/, state::Member& saved) {
    members_[saved.attempt_serial()].push_back(std::move(saved));
    return absl::OkStatus();
  }

  Member MakeMember(const std::string& job, const state::Member& saved) {
    const auto known = sessions_by_serial_.find(Reserve(saved.session_serial()));
    return {
        known != sessions_by_serial_.end()
            ? known->second
            : std::make_shared<Session>(context_, saved.session_serial(), "", saved.process(), job),
        {saved.rank(), saved.rank_count(), saved.local_rank(), saved.local_world_size(),
         saved.node_rank()},
        FromProto(saved.hold_place()),
        saved.supervises(),
        saved.presence(),
        saved.has_gone_since() ? std::optional(FromProto(saved.gone_since())) : std::nullopt};
  }

  absl::Status Add(const std::string& job, const state::Attempt& saved) {
    std::vector<state::Member>& saved_members = members_[saved.serial()];
    std::sort(saved_members.begin(), saved_members.end(),
              [](const auto& a, const auto& b) { return a.rank() < b.rank(); });
    std::vector<Member> members;
    uint64_t next_rank = 0;
    for (const state::Member& member : saved_members) {
      MUSTER_RETURN_IF_ERROR(
          Require(member.rank() == next_rank && member.rank_count() > 0, "a member is missing"));
      next_rank += member.rank_count();
      members.push_back(MakeMember(job, member));
    }
    MUSTER_RETURN_IF_ERROR(Require(!members.empty(), "its members are missing"));
    const auto& attempt = attempts_[saved.serial()] =
        jobs_.Get(job).MakeAttempt({job,
                                    saved.number(),
                                    saved.run_id(),
                                    saved.restart_count(),
                                    saved.world(),
                                    {saved.agreed().begin(), saved.agreed().end()},
                                    saved.torch_prefix(),
                                    Reserve(saved.serial()),
                                    saved.command(),
                                    {saved.works().begin(), saved.works().end()},
                                    saved.launcher_attempt()},
                                   members);
    return attempt->Load(saved, saved_members);
  }

  absl::Status Add(const std::string& /*job*/, state::Series& saved) {
    MUSTER_RETURN_IF_ERROR(
        Require(attempts_.contains(saved.attempt_serial()), "its attempt is missing"));
    return attempts_[saved.attempt_serial()]->collectives().Load(saved);
  }

  absl::Status Add(const std::string& job, const state::Assignment& saved) {
    MUSTER_RETURN_IF_ERROR(Require(attempts_.contains(saved.attempt_serial()) &&
                                       sessions_by_serial_.contains(saved.session_serial()),
                                   "its attempt or its session is missing"));
    return jobs_.Get(job).LoadAssignment(saved, sessions_by_serial_[saved.session_serial()],
                                         attempts_[saved.attempt_serial()]);
  }

  absl::Status Add(const std::string& job, const state::Run& saved) {
    return jobs_.Get(job).LoadRun(saved);
  }

  absl::Status Add(const std::string& job, const state::PastAttempt& saved) {
    jobs_.Get(job).launchers().past_attempts().Load(saved);
    return absl::OkStatus();
  }

  absl::Status Add(const std::string& job, const state::Port& saved) {
    std::set<std::string> origins(saved.origins().begin(), saved.origins().end());
    // The token has been replaced, which is done to shut out those who had the old one.
    if (saved.token_id() != context_.options.token_id) origins.clear();
    ports_.Assign(job, static_cast<uint16_t>(saved.number()), origins);
    return absl::OkStatus();
  }

  Context& context_;
  JobTable& jobs_;
  SessionTable& sessions_;
  PortTable& ports_;
  // By serial.
  CachedReplies replies_;
  std::map<uint64_t, SessionPtr> sessions_by_serial_;
  std::map<uint64_t, std::shared_ptr<Attempt>> attempts_;
  // By their attempt's serial.
  std::map<uint64_t, std::vector<state::Member>> members_;
};

}  // namespace

absl::Status LoadRecords(std::vector<Record> records, Context& context, JobTable& jobs,
                         SessionTable& sessions, PortTable& ports) {
  // An attempt's record is named by its serial in decimal, so sorting by length and then by text
  // puts the oldest first. In the same way it puts a value's suffixes in order.
  std::sort(records.begin(), records.end(), [](const Record& a, const Record& b) {
    return std::forward_as_tuple(a.id.kind, a.id.name.size(), a.id.name, a.id.job) <
           std::forward_as_tuple(b.id.kind, b.id.name.size(), b.id.name, b.id.job);
  });
  Loader loader(context, jobs, sessions, ports);
  for (Record& record : records) {
    if (const absl::Status added = loader.Add(record); !added.ok()) {
      return absl::DataLossError(absl::StrCat("record ", Quoted(record.id.name), " of kind ",
                                              static_cast<int>(record.id.kind), " in job ",
                                              Quoted(record.id.job), ": ", added.message()));
    }
  }
  jobs.SweepSoon();
  return absl::OkStatus();
}

}  // namespace muster::core
