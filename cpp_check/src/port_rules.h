// What some ports store twice. Their readers go by the copy, so it must agree with the original.
#pragma once

#include "network.h"

namespace voxrecipe {

// The keys that list every tensor's full name and shape, as audio.cpp has them.
void check_tensor_lists(const GgufFile& file, const Weights& weights, Findings& findings);

// The tensors that hold the mel filters and the window, as codec.cpp has them.
void check_stored_front_end(const GgufFile& file, const Network& network, Findings& findings);

}  // namespace voxrecipe
