// Nodes dial each other on ephemeral ports, as NCCL will, and check who answers and that large
// packets pass.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/fd.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Answers dials until it is destroyed.
class Answerer {
 public:
  // `name` is unique to the node and the check.
  static absl::StatusOr<std::unique_ptr<Answerer>> Start(const Ip& bind, std::string name);
  ~Answerer();

  uint16_t port() const;

 private:
  Answerer() = default;
  void Run();

  std::string name_;
  Fd socket_;
  std::thread thread_;
};

// Dials `to`, which answers as `name`, on the interfaces that NCCL and gloo would use. A failure
// says in which way, and which interface works. It is a software fault if `to` has only chosen
// wrongly.
absl::Status Dial(const Inventory& from, const Inventory& to, const std::string& name);

}  // namespace muster::check
