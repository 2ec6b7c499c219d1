#include "base/message_text.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"

namespace muster {
namespace {

TEST(Text, FromUsersCannotDriveATerminalOrForgeALine) {
  EXPECT_EQ(Printable("a\nb\x1b[2J\xff caf\xc3\xa9 \xc2\x9b"),
            "a\\nb\\x1b[2J\\xff caf\xc3\xa9 \\xc2\\x9b");
  EXPECT_EQ(ShellWord("it's $(x)"), "'it'\\''s $(x)'");
  EXPECT_EQ(Failure("a\n  hint: b").Text(), "a\\n  hint: b");
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    std::string bytes(random() % 8, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string text = Printable(bytes);
    ASSERT_TRUE(IsUtf8(text));
    ASSERT_EQ(Printable(text), text);
  }
}

}  // namespace
}  // namespace muster
