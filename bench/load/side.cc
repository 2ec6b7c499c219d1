#include "bench/load/side.h"

#include <cstring>
#include <random>

#include "base/error.h"
#include "base/socket.h"
#include "base/time.h"

namespace muster::bench {

Task Player::AllGather(const std::vector<std::string>& /*values*/) {
  Die("this side has no all-gather");
}

Task Player::SwapAddresses(const std::vector<std::string>& /*addresses*/) {
  Die("this side does not speak to gloo");
}

Task Player::AddMany(int /*before*/, int /*count*/) { Die("this side has no pipelined adds"); }

Task Player::Write(const std::string& /*key*/, const std::string& /*value*/) {
  Die("this side has no durable writes");
}

Task Player::ReadBack(const std::string& /*key*/, const std::string& /*value*/) {
  Die("this side has no durable writes");
}

Task Player::TimeOut(absl::Duration /*timeout*/) { Die("this side gives no diagnosis"); }

Fd Dial(uint16_t port) {
  SocketResult socket = Connect(Ip::Loopback(), port, {Now() + kPatience});
  if (socket.error != 0) Die("cannot connect: " + ErrnoText(socket.error));
  return std::move(socket.fd);
}

std::string ValueFor(uint32_t number, size_t bytes) {
  Require(bytes >= sizeof number, "a value needs room for its number");
  std::string value(bytes, '\0');
  std::minstd_rand random(number + 1);
  for (char& byte : value) byte = static_cast<char>(random());
  std::memcpy(value.data(), &number, sizeof number);
  return value;
}

}  // namespace muster::bench
