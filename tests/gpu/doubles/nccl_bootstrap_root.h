// The bootstrap root of the test double of libnccl, through which ranks find each other and
// exchange data over real TCP.
//
// As in NCCL (bootstrap.cc), the creator of an id listens at the address inside it, on a thread
// that is never joined, and nothing has a deadline. Unlike in NCCL, all data then goes through that
// thread.
//
// Each communicator owns one RootConnection. One thread at a time may use it, except that another
// may call Shut() to interrupt it.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace doubles {

// What each rank tells the others.
struct RankInfo {
  int rank;
  int size;
  size_t ids_hash;
  size_t host_hash;
  int card;
  int clique;
  // The speeds that this rank delivers to GPUs of its own host, and over its network.
  double intra_host_speed;
  double network_speed;
};

enum class Operation : uint32_t { kAllReduce, kAllGather, kReduceScatter, kBroadcast };

// Starts a root on a free port of `address`, which may be IPv4 or IPv6, and writes the port into
// `address`.
void StartRoot(sockaddr_in6& address);

class RootConnection {
 public:
  // Sends `own` to the root, blocks until every rank has done so, and returns all ranks'
  // information in rank order. Returns nullopt if every attempt to connect fails, or the root goes
  // away.
  std::optional<std::vector<RankInfo>> Rendezvous(const sockaddr_in6& root, const RankInfo& own);
  // Runs one collective, and blocks until every rank has made this call. Returns false if a rank
  // has gone away.
  bool Exchange(Operation operation, std::span<const uint32_t> input,
                std::span<uint32_t> output) const;
  // Shuts the connection down, which makes calls in other threads and in other ranks fail.
  void Shut() const;

 private:
  int socket_ = -1;
};

}  // namespace doubles
