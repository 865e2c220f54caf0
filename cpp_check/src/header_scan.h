#pragma once

#include <string_view>

#include "findings.h"

namespace voxrecipe {

// Whether ggml's loader may be given these bytes. That loader tells only a process-wide log why it
// refuses a file, multiplies dimensions before it checks them, and is quadratic in the counts. So
// the header is walked here first, which also lets a finding name the key or tensor at fault.
bool scan_header(std::string_view file, Findings& findings);

}  // namespace voxrecipe
