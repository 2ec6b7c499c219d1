// The nodes of a check, as the judging node sees them. In each step it gives every node an
// instruction, and gets their responses. Nodes are given by node rank.
//
// The caller of JudgeNodes() owns the Nodes, and only the thread that runs the check uses them.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"

namespace muster::check {

struct LostNode {
  std::string host;
  // Why it was dropped, such as "it gave no result within 2m".
  std::string reason;
};

class Nodes {
 public:
  // Completes the instruction of one node.
  using Instruct = std::function<void(int node, Instruction& instruction)>;

  virtual ~Nodes() = default;

  // Gives each node that has not been lost a copy of `common`, which `instruct` completes unless it
  // is null. Returns the responses of those that have still not been lost. An error means that the
  // judging must stop.
  virtual absl::StatusOr<std::map<int, Response>> Ask(const Instruction& common,
                                                      const Instruct& instruct) = 0;
  // Returns the nodes that had been lost by the end of the last Ask().
  virtual const std::map<int, LostNode>& lost() const = 0;
  // Returns the identities of the nodes that have found that large packets do not pass between
  // them and the store.
  virtual absl::StatusOr<std::map<int, Inventory>> FetchBlocked() = 0;
};

// Moves one field out of each response, as in TakeEach(responses, &Response::mutable_test).
template <typename Field>
std::map<int, Field> TakeEach(std::map<int, Response>& responses, Field* (Response::*field)()) {
  std::map<int, Field> fields;
  for (auto& [node, response] : responses)
    fields.emplace_hint(fields.end(), node, std::move(*(response.*field)()));
  return fields;
}

}  // namespace muster::check
