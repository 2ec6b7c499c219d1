// Checks that what follows from the table of operations holds for every operation in store.proto,
// including any that is added later.
#include "proto/operations.h"

#include <gtest/gtest.h>

#include <string>

#include "absl/strings/ascii.h"
#include "base/limits.h"
#include "proto/validate.h"

namespace muster {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Calls `check(request, message, field)` for each operation whose message has a field of that name.
template <typename Check>
void ForEachOperationWith(const std::string& field_name, Check check) {
  const auto& operations = *v1::Request::descriptor()->FindOneofByName("op");
  int checked = 0;
  for (int i = 0; i < operations.field_count(); ++i) {
    const FieldDescriptor& operation = *operations.field(i);
    if (operation.message_type() == nullptr) continue;
    const FieldDescriptor* field = operation.message_type()->FindFieldByName(field_name);
    if (field == nullptr) continue;
    SCOPED_TRACE(std::string(operation.name()));
    v1::Request request;
    check(request, *v1::Request::GetReflection()->MutableMessage(&request, &operation), field);
    ++checked;
  }
  EXPECT_GT(checked, 0);
}

TEST(Operations, EveryOperationWithAJobFieldIsSentToThatJob) {
  ForEachOperationWith("job", [](v1::Request& request, Message& message, const auto* field) {
    message.GetReflection()->SetString(&message, field, "llama");
    EXPECT_EQ(JobOf(request), "llama");
  });
}

TEST(Operations, EveryOperationThatWaitsHasADefaultTimeoutThatCanBeChanged) {
  ForEachOperationWith("timeout", [](v1::Request& request, Message&, const auto*) {
    EXPECT_EQ(TimeoutOf(request), kDefaultTimeout);
    SetTimeout(request, absl::Seconds(7));
    EXPECT_EQ(TimeoutOf(request), absl::Seconds(7));
  });
}

TEST(Operations, EveryOperationRefusesAKeyThatIsTooLong) {
  const std::string key(kKeyBytesMax + 1, 'k');
  ForEachOperationWith("key", [&](v1::Request& request, Message& message, const auto* field) {
    message.GetReflection()->SetString(&message, field, key);
    EXPECT_TRUE(absl::IsResourceExhausted(Validate(request)));
  });
  ForEachOperationWith("keys", [&](v1::Request& request, Message& message, const auto* field) {
    message.GetReflection()->AddString(&message, field, key);
    EXPECT_TRUE(absl::IsResourceExhausted(Validate(request)));
  });
}

// The server finds a unary call's operation by the call's name.
TEST(Operations, EveryUnaryCallHasAnOperationOfItsNameAndMessage) {
  const auto& service = *v1::Request::descriptor()->file()->FindServiceByName("Store");
  for (int i = 0; i < service.method_count(); ++i) {
    const auto& method = *service.method(i);
    if (method.client_streaming()) continue;
    std::string name(method.name());
    name[0] = absl::ascii_tolower(static_cast<unsigned char>(name[0]));
    const FieldDescriptor* operation = v1::Request::descriptor()->FindFieldByCamelcaseName(name);
    ASSERT_NE(operation, nullptr) << name;
    EXPECT_EQ(operation->message_type(), method.input_type()) << name;
  }
}

}  // namespace
}  // namespace muster
