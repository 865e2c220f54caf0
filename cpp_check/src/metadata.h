// The settings that a file's keys state, and its reader's where its layout leaves them out.
#pragma once

#include "weights.h"

namespace voxrecipe {

constexpr char kDigestNamesKey[] = "voxrecipe.digest.names";

struct Metadata {
  struct Stated {
    std::string key;
    int64_t value;
  };

  Settings settings;  // One is 0 or NaN where its key is unusable, which has then been reported.
  std::multimap<std::string, Stated> stated;  // The usable whole numbers, by setting.
  std::map<std::string, std::string> keys;    // Those that the file has, by setting.
  std::vector<std::string> assumed;           // The settings that took the layout's usual values.

  // What a finding about a setting names: its key, or the setting itself if it is a constant.
  std::string subject(const Layout& layout, const std::string& setting) const;
};

// Whether the keys or the tensors say so. Other audio models share some of llama.cpp's names.
bool holds_encoder(const GgufFile& file, const Weights& weights);

// Gives nothing for a file of another architecture, whose tensors there is no point in listing.
std::optional<Metadata> read_metadata(const GgufFile& file, const Weights& weights,
                                      Findings& findings);

// A setting that has a value for blocks.0, each later block, and mfa. Nothing if absent or
// unusable.
std::optional<std::vector<int64_t>> read_per_layer(const GgufFile& file, const Metadata& metadata,
                                                   const std::string& setting, int64_t blocks,
                                                   int64_t most, Findings& findings);

}  // namespace voxrecipe
