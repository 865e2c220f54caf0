#include <algorithm>
#include <cmath>

#include "network.h"

namespace voxrecipe {

Encoder::Encoder(std::shared_ptr<Network> network) : network_(std::move(network)) {}

int64_t Encoder::sample_rate() const { return network_->model().settings.sample_rate; }
int64_t Encoder::embedding_dim() const { return network_->model().convs.at("fc").out; }
size_t Encoder::min_samples() const { return network_->min_samples(); }
size_t Encoder::max_samples() const { return network_->max_samples(); }

Result<std::vector<float>> Encoder::embed(const float* pcm, size_t samples, int threads) const {
  Result<Layers> result = network_->run(pcm, samples, {threads, /*every_layer=*/false});
  if (!result) return {{}, result.error};
  std::vector<float>& embedding = result.value.at("embedding").values;
  if (!std::all_of(embedding.begin(), embedding.end(), [](float x) { return std::isfinite(x); })) {
    return {{}, "the activations overflow. Check that the audio lies in [-1, 1]"};
  }
  return {std::move(embedding), ""};
}

Result<Layers> Encoder::trace(const float* pcm, size_t samples, int threads) const {
  return network_->run(pcm, samples, {threads});
}

}  // namespace voxrecipe
