#include <algorithm>
#include <cmath>

#include "bounds.h"
#include "network.h"

namespace voxrecipe {
namespace {

// Samples on the scale of 16-bit integers run without a fault, and give another voice.
Result<Layers> run_in_range(Network& network, const float* pcm, size_t samples, const Run& how) {
  float peak = 0;
  for (size_t i = 0; i < samples; ++i) peak = std::max(peak, std::fabs(pcm[i]));
  if (peak <= bounds::kLoudestSample || std::isinf(peak)) return network.run(pcm, samples, how);
  return {{},
          cat("the audio reaches ", peak, ", and must lie in [-1, 1]: louder samples give ",
              "another voice, or overflow. Divide 16-bit samples by 32768")};
}

}  // namespace

Encoder::Encoder(std::shared_ptr<Network> network) : network_(std::move(network)) {}

int64_t Encoder::sample_rate() const { return network_->model().settings.sample_rate; }
int64_t Encoder::embedding_dim() const { return network_->model().convs.at("fc").out; }
size_t Encoder::min_samples() const { return network_->min_samples(); }
size_t Encoder::max_samples() const { return network_->max_samples(); }

Result<std::vector<float>> Encoder::embed(const float* pcm, size_t samples, int threads) const {
  const Run how{threads, /*every_layer=*/false, /*in_f32=*/false, /*packs_q8=*/true};
  Result<Layers> result = run_in_range(*network_, pcm, samples, how);
  if (!result) return {{}, result.error};
  std::vector<float>& embedding = result.value.at("embedding").values;
  if (!std::all_of(embedding.begin(), embedding.end(), [](float x) { return std::isfinite(x); })) {
    return {{}, "the activations overflow. Check that the audio lies in [-1, 1]"};
  }
  return {std::move(embedding), ""};
}

Result<Layers> Encoder::trace(const float* pcm, size_t samples, int threads) const {
  return run_in_range(*network_, pcm, samples, {threads});
}

Result<Layers> Encoder::trace_in_f32(const float* pcm, size_t samples, int threads) const {
  return run_in_range(*network_, pcm, samples, {threads, /*every_layer=*/true, /*in_f32=*/true});
}

}  // namespace voxrecipe
