#include "parity.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace voxrecipe {
namespace {

// About three times the worst error of correct files; docs/verify.md has the measurements. ggml
// rounds a product's input to the weight's type too, and pooling magnifies errors in its logits.
double tolerance(const std::string& layer, ggml_type precision) {
  const bool pooled = layer == "asp" || layer == "embedding";
  if (layer == "mel" || precision == GGML_TYPE_F32) return 1e-4;
  if (precision == GGML_TYPE_F16) return pooled ? 2e-2 : 5e-3;
  if (precision == GGML_TYPE_BF16) return pooled ? 1.5e-1 : 4e-2;
  return pooled ? 3e-1 : 1e-1;
}

// Infinite where the shapes differ, or the result is no number.
double relative_l2(const Array& found, const Array& expected) {
  const size_t size = found.values.size(), stored = expected.values.size();
  const bool whole = !expected.shape.empty();
  if (stored > size || (whole && stored != size)) return INFINITY;
  double distance = 0, norm = 0;
  for (size_t i = 0; i < stored; ++i) {
    const double wanted = expected.values[i];
    const double difference = found.values[sampled_position(i, stored, size)] - wanted;
    distance += difference * difference;
    norm += wanted * wanted;
  }
  const double error = distance == 0 ? 0 : std::sqrt(distance / norm);
  return std::isnan(error) ? INFINITY : error;
}

std::string explain(const std::string& layer, ggml_type precision, const Causes& causes) {
  constexpr int kMostNamed = 3;
  std::string text;
  int count = 0;
  for (auto [cause, end] = causes.equal_range(layer); cause != end; ++cause) {
    if (++count <= kMostNamed) text += (text.empty() ? "Cause: " : "; ") + cause->second;
  }
  if (count > kMostNamed) return cat(text, "; and ", count - kMostNamed, " more");
  if (count > 0) return text;
  if (!causes.empty()) return "Suspect the faults reported in earlier layers";
  if (layer == "mel") return "Suspect sample_rate, n_fft, hop_size, win_size, fmin or fmax";
  return cat("The tensors are intact, so suspect ",
             starts_with(layer, "blocks.") ? "a wrong dilation, or " : "", "that ",
             ggml_type_name(precision), " is too coarse or narrow for this model");
}

}  // namespace

std::vector<LayerError> check_parity(Network& network, const std::vector<Probe>& probes,
                                     const Causes& causes, Findings& findings) {
  const ggml_type precision = network.precision();
  std::vector<LayerError> errors;
  for (const std::string& layer : network.model().layer_names()) {
    errors.push_back({layer, 0, tolerance(layer, precision)});
  }
  std::map<std::string, std::string> worst_probe;
  for (const Probe& probe : probes) {
    const auto found =
        network.run(probe.audio.data(), probe.audio.size(), 1, Network::Keep::every_layer);
    if (!found) {
      findings.fail("parity.probe", "", "cannot run ", probe.name, ": ", found.error);
      continue;
    }
    for (LayerError& worst : errors) {
      const auto expected = probe.layers.find(worst.layer);
      const double error = expected == probe.layers.end()
                               ? INFINITY
                               : relative_l2(found.value.at(worst.layer), expected->second);
      if (error < worst.error) continue;
      worst.error = error;
      worst_probe[worst.layer] = probe.name;
    }
  }
  if (worst_probe.empty()) return {};

  for (const auto& [layer, error, allowed] : errors) {
    const std::string measured =
        cat(std::isinf(error) ? "another shape, inf or NaN" : "relative L2 " + scientific(error),
            " on ", worst_probe[layer], ", tolerance ", scientific(allowed));
    if (error > allowed) {
      // Later layers inherit the error, so they say nothing new.
      findings.fail("parity.layer", layer, "the first layer to diverge from PyTorch: ", measured,
                    ". ", explain(layer, precision, causes));
      break;
    }
    findings.add(Status::pass, "parity.layer", layer, measured);
  }
  return errors;
}

void check_finite_output(Network& network, Findings& findings) {
  std::minstd_rand random;
  std::vector<float> noise(network.min_samples());
  for (float& sample : noise) sample = static_cast<float>(random()) / random.max() - 0.5f;

  const auto found = network.run(noise.data(), noise.size(), 1, Network::Keep::every_layer);
  if (!found) return findings.fail("run.finite", "", found.error);
  for (const std::string& layer : network.model().layer_names()) {
    const std::vector<float>& values = found.value.at(layer).values;
    if (!std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); })) {
      return findings.fail("run.finite", layer, "the first layer to give inf or NaN on noise. ",
                           "Weights are far too large, or activations overflow ",
                           ggml_type_name(network.precision()));
    }
  }
  findings.otherwise_pass("run.finite", "ggml runs the model, and every layer is finite");
}

}  // namespace voxrecipe
