// The checks of a speaker encoder, in order: keys, shapes, values, origin, and the computation.
#pragma once

#include "compare/comparison.h"
#include "parity.h"

namespace voxrecipe {

class EncoderCheck {
 public:
  EncoderCheck(const Options& options, Findings& findings, Report& report)
      : options_(options), findings_(findings), report_(report) {}

  // Takes what the comparison with the checkpoint has found, before `inspect`.
  void rely_on(const Comparison& comparison, const Catalogue& catalogue, const Weights& weights);

  // Gives the network, if it is sound enough to run.
  std::shared_ptr<Network> inspect(const GgufFile& file, Weights weights, const Metadata& metadata);

  // For the verdict: how far the check went.
  const std::string& scope() const { return scope_; }

 private:
  std::string describe_layout(const Weights& weights, const Metadata& metadata);
  void compare_with_origin(const Weights& weights, const Metadata& metadata,
                           const Architecture& model, const std::optional<Record>& record);
  Settings checkpoint_settings(const Settings& own) const;
  std::string run(Network& network, const std::optional<Record>& record);
  bool fits(const Probe& stored, const Network& network);

  const Options& options_;
  Findings& findings_;
  Report& report_;
  const Catalogue* catalogue_ = nullptr;  // Set if the checkpoint has this encoder.
  Causes causes_;
  std::string scope_;
};

}  // namespace voxrecipe
