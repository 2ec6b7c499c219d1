// Turns each kind of finding into a Diagnosis, with its culprits and its wording.
//
// The functions are pure, so any thread may call them.
#pragma once

#include <vector>

#include "watch/mismatch.h"
#include "watch/waits.h"

namespace muster::watch {

// Returns the ranks in one field of all the waits.
Ranks UnionOf(const std::vector<Wait>& waits, Ranks Wait::*field);

// Returns a diagnosis that has its data, and no text.
v1::Diagnosis MakeDiagnosis(v1::Diagnosis::Kind kind, const Reports& reports, const Ranks& culprits,
                            const Ranks& waiting);

v1::Diagnosis ExplainMismatch(const Reports& reports, const Mismatch& mismatch);
// `awaited` wait for nobody themselves.
v1::Diagnosis ExplainAwaited(const Reports& reports, const std::vector<Wait>& waits,
                             const Ranks& awaited);
// `cycles` is from FindCycles().
v1::Diagnosis ExplainCycle(const Reports& reports, const std::vector<Wait>& waits,
                           const std::vector<Wait>& cycles);
// For waits that lead to ranks of which it is not known whether they have arrived.
v1::Diagnosis ExplainUnseen(const Reports& reports, const std::vector<Wait>& waits,
                            const Ranks& unseen);
v1::Diagnosis ExplainAllArrived(const Reports& reports, const std::vector<Wait>& waits);

// These three are for a job in which no rank is known to wait for another.
v1::Diagnosis ExplainStopped(const Reports& reports, const Ranks& stopped);
v1::Diagnosis ExplainNotExiting(const Reports& reports, const Ranks& remaining);
v1::Diagnosis ExplainIdle(const Reports& reports, const Ranks& idle);

}  // namespace muster::watch
