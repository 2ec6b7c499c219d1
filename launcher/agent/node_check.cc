#include "launcher/agent/node_check.h"

#include "base/error.h"
#include "base/message_text.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

// The check gives each of its few tests two minutes, so only a stuck driver makes it take this
// long.
constexpr absl::Duration kCheckTime = absl::Minutes(10);
constexpr size_t kFaultBytesMax = 300;

}  // namespace

NodeCheck::NodeCheck(Context& context)
    : context_(context), id_(context.NewId()), deadline_(context.now + kCheckTime) {
  context.Do(CheckNode{id_});
}

NodeCheck::~NodeCheck() {
  if (id_ != 0) context_.Do(CancelCheck{});
}

void NodeCheck::On(const Event& event) {
  const auto* checked = std::get_if<NodeChecked>(&event);
  if (checked == nullptr || checked->id != id_) return;
  id_ = 0;
  has_verdict_ = checked->fault.ok();
  if (!has_verdict_)
    return context_.Warn(Error(checked->fault.status()).During("cannot check this node").Text());
  if (*checked->fault) fault_ = Printable((*checked->fault)->substr(0, kFaultBytesMax));
}

bool NodeCheck::IsOver() {
  if (id_ != 0 && context_.Due(deadline_)) {
    id_ = 0;
    context_.Do(CancelCheck{});
    has_verdict_ = true;
    fault_ = "it did not finish in " + DescribeDuration(kCheckTime);
  }
  return id_ == 0;
}

}  // namespace muster::launcher
