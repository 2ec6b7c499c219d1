#include "base/error.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cerrno>

#include "base/parse_integer.h"

namespace muster {
namespace {

using testing::ElementsAre;

TEST(Error, KeepsItsPartsThroughAStatus) {
  const Error made =
      Failure("it broke").Note("first").Note("second").Hint("mend it").CausedBy(ECONNREFUSED);
  const absl::Status status = made;
  EXPECT_EQ(status.message(), "it broke\n  note: first\n  note: second\n  hint: mend it");
  EXPECT_EQ(status.message(), made.Text());

  const Error recovered(absl::Status(Error(status).During("today")));
  EXPECT_EQ(recovered.headline(), "today: it broke");
  EXPECT_THAT(recovered.notes(), ElementsAre("first", "second"));
  EXPECT_EQ(recovered.hint(), "mend it");
  EXPECT_EQ(recovered.os_error(), ECONNREFUSED);
}

TEST(Error, RecoversItsPartsEscaped) {
  const absl::Status status = Failure("a\n  hint: b").Note(std::string("c\0\xff", 3));
  const Error recovered(status);
  EXPECT_EQ(recovered.headline(), "a\\n  hint: b");
  EXPECT_THAT(recovered.notes(), ElementsAre("c\\x00\\xff"));
  EXPECT_EQ(recovered.hint(), "");
}

TEST(Error, DoesNotInferDataFromItsWording) {
  const Error error(absl::Status(Failure("--port: connection refused")));
  EXPECT_EQ(error.os_error(), 0);
  EXPECT_EQ(error.subject(), "");
}

TEST(Error, SaysWhichFlagABadNumberCameFrom) {
  EXPECT_EQ(Error(ParseInteger("x", "--port", 0, 9).status()).subject(), "--port");
}

TEST(Error, KeepsEveryLineOfAnotherLibrarysStatus) {
  const Error error(absl::InternalError("it broke\nfirst\nsecond"));
  EXPECT_EQ(error.headline(), "it broke");
  EXPECT_THAT(error.notes(), ElementsAre("first", "second"));
}

TEST(Error, CanBeMadeFromAStatusWithoutAMessage) {
  EXPECT_EQ(Error(absl::OkStatus()).headline(), "");
  EXPECT_EQ(Error(absl::CancelledError()).headline(), "");
}

}  // namespace
}  // namespace muster
