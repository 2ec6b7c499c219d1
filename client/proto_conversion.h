// Converts between the public types of muster/types.h and the messages of store.proto.
//
// The functions are pure, so any thread may call them.
#pragma once

#include "muster/types.h"
#include "muster/v1/store.pb.h"

namespace muster {

v1::Ending ToProto(const Ending& ending);

Membership FromProto(const v1::Membership& membership);
AttemptState FromProto(const v1::AttemptState& state);
Diagnosis FromProto(const v1::Problem& problem);

}  // namespace muster
