// Compares an encoder's settings with the checkpoint's, and all of it with the file's own record.
#pragma once

#include "record.h"

namespace voxrecipe {

// What was found wrong, by the layer that it acts on first.
using Causes = std::multimap<std::string, std::string>;

// Records what is wrong with the tensor of `role`.
void blame(const Weights& weights, const std::string& role, const std::string& slip,
           Causes& causes);

void compare_with_checkpoint(const Weights& weights, const Metadata& metadata,
                             const Architecture& model, const Settings& checkpoint, Causes& causes,
                             Findings& findings);

void compare_with_record(const Weights& weights, const Metadata& metadata,
                         const Architecture& model, const Record& record, Causes& causes,
                         Findings& findings);

}  // namespace voxrecipe
