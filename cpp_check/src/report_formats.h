// Reports as `voxrecipe verify` writes them, for the native program.
#pragma once

#include "findings.h"

namespace voxrecipe {

using Files = std::vector<std::pair<std::string, Report>>;  // With their paths.

std::string to_json(const Files& files);

constexpr std::string_view kJunitStart =
    "<?xml version='1.0' encoding='utf-8'?>\n<testsuites name=\"voxrecipe ";

// A suite for each file and a case for each check. Warnings pass, unless `strict`.
std::string to_junit(const Files& files, bool strict);

// Leaves UTF-8 as it is, and spells out the control characters, as JSON does.
std::string without_controls(std::string_view text, std::string_view also = "");

}  // namespace voxrecipe
