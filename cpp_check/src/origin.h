// Compares a file's tensors and settings with where they came from, and recognises common faults.
#pragma once

#include "record.h"

namespace voxrecipe {

// What was found wrong, by the layer that it acts on first.
using Causes = std::multimap<std::string, std::string>;

void compare_with_checkpoint(const Weights& weights, const Metadata& metadata,
                             const Architecture& model, const Reference& checkpoint, Causes& causes,
                             Findings& findings);

void compare_with_record(const Weights& weights, const Metadata& metadata,
                         const Architecture& model, const Record& record, Causes& causes,
                         Findings& findings);

}  // namespace voxrecipe
