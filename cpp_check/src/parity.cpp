#include "parity.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace voxrecipe {
namespace {

// docs/verify.md gives the reasons for these.
constexpr double kF32Tolerance = 1e-4;
constexpr double kBeyondAnyRounding = 0.5;

double tolerance(const std::string& layer, ggml_type precision) {
  if (layer == "mel" || precision == GGML_TYPE_F32) return kF32Tolerance;
  return precision == GGML_TYPE_F16 ? 2e-2 : precision == GGML_TYPE_BF16 ? 1e-1 : 2e-1;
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

// One layer's largest error over some trials.
struct Worst {
  double error = 0;
  std::string probe;

  std::string against(double tolerance) const {
    return cat(std::isinf(error) ? "another shape, inf or NaN" : "relative L2 " + scientific(error),
               " on ", probe, ", tolerance ", scientific(tolerance));
  }
};

using WorstByLayer = std::map<std::string, Worst>;

WorstByLayer measure(Network& network, const std::vector<Trial>& trials, bool in_f32,
                     Findings& findings) {
  WorstByLayer worst;
  for (const auto& [probe, how] : trials) {
    if (how.in_f32 != in_f32) continue;
    const auto found = network.run(probe.audio.data(), probe.audio.size(), how);
    if (!found && !findings.mentions("parity.probe")) {
      findings.fail("parity.probe", "", "cannot run ", probe.name, ": ", found.error);
    }
    for (const auto& [layer, output] : found.value) {
      const auto expected = probe.layers.find(layer);
      const double error =
          expected == probe.layers.end() ? INFINITY : relative_l2(output, expected->second);
      if (error >= worst[layer].error) worst[layer] = {error, probe.name};
    }
  }
  return worst;
}

std::string name_causes(const std::string& layer, const Causes& causes) {
  constexpr int kMostNamed = 3;
  std::string text;
  int count = 0;
  for (auto [cause, end] = causes.equal_range(layer); cause != end; ++cause) {
    if (++count <= kMostNamed) text += (text.empty() ? "Cause: " : "; ") + cause->second;
  }
  return count > kMostNamed ? cat(text, "; and ", count - kMostNamed, " more") : text;
}

std::string guess_cause(const std::string& layer) {
  if (layer == "mel") return "Suspect sample_rate, n_fft, hop_size, win_size, fmin or fmax";
  if (starts_with(layer, "blocks.")) return "Suspect a wrong dilation, or this block's tensors";
  return "Suspect this layer's tensors";
}

std::vector<float> noise_of(size_t samples) {
  std::minstd_rand random;
  std::vector<float> noise(samples);
  for (float& sample : noise) sample = static_cast<float>(random() % 2001) / 2000 - 0.5f;
  return noise;
}

}  // namespace

std::vector<LayerError> check_parity(Network& network, const std::vector<Trial>& trials,
                                     const char* standard, const Causes& causes,
                                     Findings& findings) {
  WorstByLayer as_stored = measure(network, trials, false, findings);
  WorstByLayer in_f32 = measure(network, trials, true, findings);
  if (as_stored.empty()) return {};

  const char* type = ggml_type_name(network.precision());
  std::vector<LayerError> errors;
  std::string cause;
  bool diverged = false;
  for (const std::string& layer : network.model().layer_names()) {
    const Worst &worst = as_stored[layer], &exact = in_f32[layer];
    const double allowed = tolerance(layer, network.precision());
    errors.push_back({layer, worst.error, allowed});
    // Later layers inherit the error, so they say nothing new.
    if (diverged) continue;
    if (causes.count(layer)) cause = name_causes(layer, causes);
    const auto diverge = [&](const std::string& measured, const std::string& guess) {
      findings.fail("parity.layer", layer, "the first layer to diverge from ", standard, ": ",
                    measured, ". ", cause.empty() ? guess : cause);
      diverged = true;
    };

    if (exact.error > kF32Tolerance) {
      diverge(exact.against(kF32Tolerance), guess_cause(layer));
    } else if (worst.error <= allowed) {
      findings.add(Status::pass, "parity.layer", layer, worst.against(allowed));
    } else if (!cause.empty() || exact.probe.empty()) {
      diverge(worst.against(allowed), guess_cause(layer));
    } else if (worst.error > kBeyondAnyRounding) {
      diverge(worst.against(allowed),
              cat("It agrees in f32, so ", type, " cannot hold this model"));
    } else if (!findings.mentions("parity.rounding")) {
      findings.warn("parity.rounding", layer, worst.against(allowed), ". It agrees in f32, so the ",
                    "file is right, but this model is sensitive to ", type, ". Try a finer type");
    }
  }
  return errors;
}

Probe probe_in_f32(Network& network, const Layers& weights) {
  // It swells and fades: on a steady sound, the frames' order and spread would not show.
  constexpr int64_t kFrames = 64;
  const size_t samples =
      std::max<size_t>(network.min_samples(), network.front_end().samples_for(kFrames));
  Probe probe{"bursts of noise", noise_of(samples), {}};
  for (size_t i = 0; i < samples; ++i)
    probe.audio[i] *= 0.3f + 0.28f * std::sin(40.f * i / samples);
  Run how;
  how.in_f32 = true;
  how.substitutes = &weights;
  probe.layers = network.run(probe.audio.data(), samples, how).value;
  return probe;
}

void check_finite_output(Network& network, Findings& findings) {
  const std::vector<float> noise = noise_of(network.min_samples());
  const auto found = network.run(noise.data(), noise.size());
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
