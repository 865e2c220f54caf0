// The storage types, and the numbers stored in them.
#pragma once

#include "weights.h"

namespace voxrecipe {

// Whether the tensor's data is all there, in a type that is supported.
bool is_readable(const ggml_tensor& tensor);

std::vector<float> values_of(const ggml_tensor& tensor);

// Reports unsupported types, and values that no trained model has.
void check_values(const Weights& weights, Findings& findings);

}  // namespace voxrecipe
