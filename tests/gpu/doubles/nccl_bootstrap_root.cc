#include "tests/gpu/doubles/nccl_bootstrap_root.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "tests/gpu/doubles/nccl_environment.h"
#include "tests/gpu/doubles/simulated_machine.h"

namespace doubles {
namespace {

// The defaults of NCCL_SOCKET_RETRY_CNT and NCCL_SOCKET_RETRY_SLEEP_MSEC. Each pause is longer than
// the last.
constexpr unsigned kConnectRetries = 34;
constexpr unsigned kRetryMicroseconds = 100'000;

struct Header {
  Operation operation;
  uint32_t count;
};

template <typename T>
bool Send(int socket, std::span<T> data) {
  return send(socket, data.data(), data.size_bytes(), MSG_NOSIGNAL) ==
         static_cast<ssize_t>(data.size_bytes());
}

template <typename T>
bool Receive(int socket, std::span<T> data) {
  return recv(socket, data.data(), data.size_bytes(), MSG_WAITALL) ==
         static_cast<ssize_t>(data.size_bytes());
}

socklen_t LengthOf(const sockaddr_in6& address) {
  return address.sin6_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

bool ServeCollective(const std::vector<int>& ranks, std::vector<uint32_t>& input,
                     std::vector<uint32_t>& result) {
  Header first{};
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    Header header{};
    if (!Receive(ranks[rank], std::span(&header, 1))) return false;
    if (rank == 0) first = header;
    Require(header.operation == first.operation && header.count == first.count,
            "ranks made different calls, which hangs or corrupts");
    input.resize(header.count);
    if (!Receive(ranks[rank], std::span(input))) return false;
    if (rank == 0) {
      result = input;
    } else if (header.operation == Operation::kAllGather) {
      result.insert(result.end(), input.begin(), input.end());
    } else if (header.operation != Operation::kBroadcast) {
      for (size_t i = 0; i < input.size(); ++i) result[i] += input[i];
    }
  }
  const size_t share = result.size() / ranks.size();
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const bool scatter = first.operation == Operation::kReduceScatter;
    if (!Send(ranks[rank],
              scatter ? std::span(result).subspan(rank * share, share) : std::span(result)))
      return false;
  }
  return true;
}

void RunRoot(int listener) {
  std::vector<int> ranks;
  std::vector<RankInfo> infos;
  for (size_t arrived = 0; arrived == 0 || arrived < ranks.size(); ++arrived) {
    const int caller = accept(listener, nullptr, nullptr);
    RankInfo info{};
    if (!Receive(caller, std::span(&info, 1))) return;
    ranks.resize(static_cast<size_t>(info.size), -1);
    infos.resize(ranks.size());
    Require(std::exchange(ranks.at(static_cast<size_t>(info.rank)), caller) == -1,
            "an id is good for one communicator, and a rank for one process");
    infos[static_cast<size_t>(info.rank)] = info;
  }
  close(listener);
  for (const int rank : ranks) Send(rank, std::span(infos));
  std::vector<uint32_t> input;
  std::vector<uint32_t> result;
  while (ServeCollective(ranks, input, result)) {
  }
  for (const int rank : ranks) shutdown(rank, SHUT_RDWR);
}

}  // namespace

void StartRoot(sockaddr_in6& address) {
  const int listener = socket(address.sin6_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  socklen_t length = LengthOf(address);
  auto* name = reinterpret_cast<sockaddr*>(&address);
  Require(bind(listener, name, length) == 0 && listen(listener, SOMAXCONN) == 0 &&
              getsockname(listener, name, &length) == 0,
          "the root cannot listen");
  std::thread(RunRoot, listener).detach();
}

std::optional<std::vector<RankInfo>> RootConnection::Rendezvous(const sockaddr_in6& root,
                                                                const RankInfo& own) {
  for (unsigned retry = 1;; ++retry) {
    socket_ = socket(root.sin6_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(socket_, reinterpret_cast<const sockaddr*>(&root), LengthOf(root)) == 0) break;
    const std::string problem =
        std::string("socketPollConnect: connect returned ") + std::strerror(errno);
    close(socket_);
    if (retry > kConnectRetries) {
      Warn(problem + ", exceeded error retry count after 35 attempts");
      return std::nullopt;
    }
    Info("NET", problem + ", retrying");
    usleep(retry * kRetryMicroseconds);
  }
  std::vector<RankInfo> infos(static_cast<size_t>(own.size));
  if (Send(socket_, std::span(&own, 1)) && Receive(socket_, std::span(infos))) return infos;
  Warn("socketProgress: Connection closed by remote peer");
  return std::nullopt;
}

bool RootConnection::Exchange(Operation operation, std::span<const uint32_t> input,
                              std::span<uint32_t> output) const {
  const Header header = {operation, static_cast<uint32_t>(input.size())};
  if (Send(socket_, std::span(&header, 1)) && Send(socket_, input) && Receive(socket_, output))
    return true;
  Warn("socketProgress: Connection closed by remote peer");
  return false;
}

void RootConnection::Shut() const { shutdown(socket_, SHUT_RDWR); }

}  // namespace doubles
