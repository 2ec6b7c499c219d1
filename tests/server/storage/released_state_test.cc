// Opens tests/samples/state-1, a state folder in format 1, and checks the parts that only its
// original clients could see: their sessions and remembered replies. test_state_folder.py checks
// the rest.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "server/core/common/state.pb.h"
#include "server/runtime/engine.h"

namespace muster {
namespace {

TEST(SampleOfFormat1, ItsClientsResumeAndGetTheRepliesThatTheyMissed) {
  const std::string folder = testing::TempDir() + "sample-test-" + std::to_string(getpid());
  std::filesystem::copy(SAMPLE_DIR "/state-1", folder);
  const auto storage = FolderStorage::Open(folder).value();
  core::Store store = runtime::LoadStore(*storage, {.store_id = "", .durable = true}).value();
  const std::vector<core::Record> records = storage->ReadAll().value();
  std::filesystem::remove_all(folder);

  core::LinkId link = 0;
  const auto call = [&](const v1::Request& request) {
    const core::Effects effects = store.Apply(core::Received{link, request}, store.next_tick());
    return *std::get<core::Send>(effects.back()).reply;
  };
  std::vector<std::string> outcomes;
  for (const core::Record& record : records) {
    state::Session session;
    if (record.id.kind != core::RecordKind::kSession) continue;
    ASSERT_TRUE(session.ParseFromString(record.value.value_or("")));
    v1::Request request;
    request.mutable_hello()->set_client_id(session.client_id());
    request.mutable_hello()->set_store_id(store.options().store_id);
    request.mutable_hello()->set_generation(session.generation());
    const uint64_t missed = session.remembered().rbegin()->request_id();
    request.mutable_hello()->add_unanswered(missed);
    store.Apply(core::Opened{++link, Ip::Loopback(), false}, store.next_tick());
    ASSERT_TRUE(call(request).hello().resumed());

    request.set_id(missed);
    request.mutable_barrier()->set_name("b");
    request.mutable_barrier()->set_group("0-1");
    const v1::Reply reply = call(request);
    outcomes.push_back(reply.has_error() ? reply.error().message() : reply.values(2));
  }
  const std::string gathered(300, 'v');
  EXPECT_THAT(outcomes, testing::UnorderedElementsAre(testing::HasSubstr("timed out after 100ms"),
                                                      gathered, gathered));
  EXPECT_EQ(store.ports().by_job().size(), 1);
  EXPECT_EQ(store.ports().by_job().at("llama").number, 28777);
}

}  // namespace
}  // namespace muster
