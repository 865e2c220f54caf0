// What an ECAPA-TDNN is made of, worked out from one file. Nothing is shared with the exporter.
#pragma once

#include "metadata.h"

namespace voxrecipe {

struct Conv {
  int64_t out = 0, in = 0, kernel = 1, dilation = 1;
};

struct Architecture {
  Settings settings;
  int64_t n_mels = 0, blocks = 0, res2net_scale = 0;
  std::map<std::string, Conv> convs;     // By module: "blocks.1.tdnn1.conv".
  std::map<std::string, int64_t> norms;  // Each batch norm's channels: "blocks.1.tdnn1.norm".

  bool is_wespeakers() const { return settings.architecture == "wespeaker"; }

  // The convolution whose weight has this role, if any.
  const Conv* conv_of_weight(std::string_view role) const;
  // The outputs that are compared, in the order in which they are computed.
  std::vector<std::string> layer_names() const;
};

std::string block_name(int64_t block);
std::string branch_name(int64_t block, int64_t branch);
// The module that would hold the batch norm after a convolution.
std::string norm_name(const std::string& conv);
// Whether it is one value for each channel: a bias, or any part of a batch norm.
bool is_per_channel(std::string_view role);

// Reports every key and tensor that is absent, unknown, or at odds with the rest.
Architecture infer_architecture(const GgufFile& file, const Weights& weights,
                                const Metadata& metadata, Findings& findings);

}  // namespace voxrecipe
