// The forward pass, from PCM to the embedding.
#pragma once

#include <mutex>

#include "architecture.h"
#include "mel.h"
#include "q8_product.h"

namespace voxrecipe {

struct Run {
  int threads = 1;
  bool every_layer = true;  // Or else the embedding alone.
  bool in_f32 = false;      // Widens the weights, so that no activation is rounded either.
  bool packs_q8 = false;    // Our q8_0 kernel. A proof takes ggml's, which is what an app runs.
  const std::map<std::string, Array>* substitutes = nullptr;  // Used in place of stored tensors.
};

using PackedWeights = std::map<std::string, PackedQ8>;  // By module, made at first use.

class Network {
 public:
  // The weights must be loaded, and have passed the checks of its structure: ggml aborts on a wrong
  // shape.
  Network(Weights weights, Architecture model);

  const Weights& weights() const { return weights_; }
  const Architecture& model() const { return model_; }
  const MelFrontEnd& front_end() const { return front_end_; }
  size_t min_samples() const;
  size_t max_samples() const;

  // The coarsest type among the tensors.
  ggml_type precision() const;

  Result<Layers> run(const float* pcm, size_t samples, const Run& how = {});

 private:
  std::string fault_in(const float* pcm, size_t samples) const;
  bool compute(ggml_cgraph* nodes, int threads);

  Weights weights_;
  Architecture model_;
  MelFrontEnd front_end_;

  // Working memory lasts from call to call: that saves faulting in fresh pages each time.
  std::mutex busy_;
  PackedWeights packed_;
  ggml_gallocr_ptr activations_;
  AlignedBytes scratch_;
  size_t scratch_size_ = 0;
};

}  // namespace voxrecipe
