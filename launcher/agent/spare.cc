#include "launcher/agent/spare.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "launcher/agent/host_policy.h"

namespace muster::launcher {

void Spare::OnStoreNews(const v1::RunState& state) {
  AgentConfig& config = context_.config;
  if (state.is_spare() && config.check_interval && !next_check_)
    next_check_ = context_.now + *config.check_interval;
  if (has_news_) return;
  const bool was_excluded = exclusion_ && !exclusion_->store_id().empty();
  if (state.has_exclusion()) {
    if (!was_excluded) {
      context_.Warn(absl::StrCat("this host is excluded from job ", Quoted(config.job), ": ",
                                 Printable(state.exclusion().reason()),
                                 "; this launcher waits until that is undone or the job ends"));
    }
    exclusion_ = state.exclusion();
    // A spare takes its node rank.
    config.join.clear_position();
  } else if (state.is_spare()) {
    if (was_excluded) context_.Info("this host is no longer excluded");
    exclusion_.reset();
  }
}

void Spare::Reset() {
  check_.reset();
  next_check_.reset();
  exclusion_.reset();
  has_news_ = false;
}

void Spare::Advance() {
  // The store gives no place to a node that is unchecked, but tells it how the job ends.
  if (context_.config.is_left_out) return;
  if (!check_ && (is_unchecked_ || (next_check_ && !exclusion_ && context_.Due(*next_check_))))
    check_.emplace(context_);
  if (!check_ || !check_->IsOver()) return;
  const std::optional<std::string>& fault = check_->fault();
  if (is_unchecked_ && (fault || !check_->has_verdict())) {
    Error error = Failure("this node did not pass the check, so the job goes on without it")
                      .Note(fault.value_or(""));
    context_.config.is_left_out = context_.config.stays_if_left_out;
    if (context_.config.is_left_out) {
      context_.Warn(error.Note("it waits for the job's result").Text());
    } else {
      refusal_ = error;
    }
  } else if (is_unchecked_) {
    is_unchecked_ = false;
    has_news_ = true;
  } else if (fault && !exclusion_) {
    context_.Warn("this spare has failed a check: " + *fault);
    exclusion_ = ExclusionForCheck(context_.config.node.host(), *fault);
    has_news_ = true;
  }
  check_.reset();
  context_.Due(next_check_.emplace(context_.now + *context_.config.check_interval));
}

}  // namespace muster::launcher
