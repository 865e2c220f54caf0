#include "origin.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "crc32.h"
#include "values.h"

namespace voxrecipe {
namespace {

using Values = std::vector<float>;

// The first compared layer that a tensor acts on.
std::string layer_of(const std::string& role) {
  if (starts_with(role, "fc.")) return "embedding";
  const size_t skipped = starts_with(role, "blocks.") ? sizeof "blocks." : 0;
  return role.substr(0, role.find('.', skipped));
}

// Whether storing `source` as `type` can have given `stored`, however the exporter rounds.
// `block` values in a row may have shared a scale.
bool within_rounding(const Values& stored, const Values& source, ggml_type type, size_t block) {
  if (stored.size() != source.size()) return false;
  if (type == GGML_TYPE_F32) return stored == source;
  // A step is relative to the value itself, or in q8_0 to the largest of its block. Below
  // `least`, f16 has run out of exponent, in the value or in the block's scale.
  const auto [step, least] = type == GGML_TYPE_F16    ? std::pair{0x1p-10f, 0x1p-24f}
                             : type == GGML_TYPE_BF16 ? std::pair{0x1p-7f, 0x1p-126f}
                                                      : std::pair{0.6f / 127, 0x1p-17f};
  for (size_t start = 0; start < source.size(); start += block) {
    float largest = 0;
    for (size_t i = start; i < start + block; ++i)
      largest = std::max(largest, std::fabs(source[i]));
    for (size_t i = start; i < start + block; ++i) {
      if (!(std::fabs(stored[i] - source[i]) <= step * largest + least)) return false;
    }
  }
  return true;
}

// Undoes each well-known slip in turn, and names the one after which the values are right.
std::string recognise(const Values& stored, const Conv* conv,
                      const std::function<bool(const Values&)>& is_right) {
  if (std::all_of(stored.begin(), stored.end(), [](float value) { return value == 0; })) {
    return "zeroed";
  }
  if (!conv || conv->out * conv->in * conv->kernel != static_cast<int64_t>(stored.size()))
    return "";

  const int64_t outs = conv->out, ins = conv->in, taps = conv->kernel;
  struct Slip {
    const char* name;
    int64_t start, per_out, per_in, per_tap;
  };
  const Slip slips[] = {
      {"transposed", 0, taps, outs * taps, 1},
      {"kernel reversed", taps - 1, ins * taps, taps, -1},
      {"transposed to [out, kernel, in]", 0, ins * taps, 1, ins},
      {"transposed to [kernel, in, out]", 0, 1, outs, ins * outs},
  };
  Values undone(stored.size());
  for (const Slip& slip : slips) {
    auto next = undone.begin();
    for (int64_t o = 0; o < outs; ++o) {
      for (int64_t i = 0; i < ins; ++i) {
        for (int64_t k = 0; k < taps; ++k) {
          *next++ = stored[slip.start + o * slip.per_out + i * slip.per_in + k * slip.per_tap];
        }
      }
    }
    if (undone != stored && is_right(undone)) return slip.name;
  }
  return "";
}

// The tensor of `originals` that the stored one is, under another name.
template <class Originals, class Test>
std::string recognise_swap(const Weights& weights, const Originals& originals,
                           const Test& is_stored) {
  for (const auto& [name, original] : originals) {
    if (is_stored(original)) return "swapped with " + escaped(weights.name_of(name));
  }
  return "";
}

struct Comparison {
  const char* source;  // Completes "... has 12000".
  const Weights& weights;
  const Metadata& metadata;
  Causes& causes;
  Findings& findings;

  void tensor_differs(const char* id, const std::string& role, const std::string& difference,
                      const std::string& slip) const {
    const std::string name = weights.name_of(role);
    findings.fail(id, name, difference, slip.empty() ? "" : ": ", slip);
    causes.emplace(layer_of(role), cat(escaped(name), " ", slip.empty() ? "differs" : slip));
  }

  void compare_settings(const char* id, const Architecture& model, const Settings& wanted) const {
    const Settings& found = model.settings;
    const auto key = [&](const char* name) { return metadata.subject(weights.layout(), name); };
    const auto compare = [&](const char* name, auto value, auto expected) {
      // An unusable key reads as 0 or NaN, and has a finding already.
      const bool unusable = std::is_integral_v<decltype(value)> ? value == 0 : std::isnan(value);
      if (unusable || value == expected) return;
      findings.fail(id, key(name), metadata.keys.count(name) ? "" : "readers will use ", value,
                    ", but ", source, " has ", expected);
      causes.emplace("mel", cat("wrong ", name, ", ", value, " for ", expected));
    };
    compare("sample_rate", found.sample_rate, wanted.sample_rate);
    compare("n_fft", found.n_fft, wanted.n_fft);
    compare("hop_size", found.hop_size, wanted.hop_size);
    compare("win_size", found.win_size, wanted.win_size);
    compare("fmin", found.fmin, wanted.fmin);
    compare("fmax", found.fmax, wanted.fmax);

    if (found.dilations != wanted.dilations) {
      findings.fail(id, key("dilations"), "wrong dilation: readers will use ",
                    listed(found.dilations), ", but ", source, " has ", listed(wanted.dilations));
    }
    const auto layers = model.layer_names();
    for (size_t i = 0; i < std::min(found.dilations.size(), wanted.dilations.size()); ++i) {
      if (found.dilations[i] == wanted.dilations[i]) continue;
      causes.emplace(layers[i + 1],
                     cat("wrong dilation, ", found.dilations[i], " for ", wanted.dilations[i]));
    }
    findings.otherwise_pass(id, "the mel settings and dilations are those of ", source);
  }
};

}  // namespace

void compare_with_checkpoint(const Weights& weights, const Metadata& metadata,
                             const Architecture& model, const Reference& checkpoint, Causes& causes,
                             Findings& findings) {
  const Comparison comparison{"the checkpoint", weights, metadata, causes, findings};
  comparison.compare_settings("checkpoint.settings", model, checkpoint.settings);

  size_t compared = 0;
  for (const auto& [name, original] : checkpoint.tensors) {
    const ggml_tensor* tensor = weights.tensor(name);
    if (!tensor) {
      comparison.tensor_differs("checkpoint.values", name, "only the checkpoint has it", "");
    }
    if (!tensor || !is_readable(*tensor)) continue;
    ++compared;
    const Values stored = values_of(*tensor);
    const Values& wanted = original.values;
    const size_t block = ggml_blck_size(tensor->type);
    if (within_rounding(stored, wanted, tensor->type, block)) continue;
    if (stored.size() != wanted.size()) {
      comparison.tensor_differs(
          "checkpoint.values", name,
          cat(listed(shape_of(*tensor)), ", but the checkpoint's is ", listed(original.shape)), "");
      continue;
    }
    const auto is_right = [&](const Values& undone) {
      // Values that were quantised in another order shared their scales with any others.
      return within_rounding(undone, wanted, tensor->type, block == 1 ? 1 : undone.size());
    };
    std::string slip = recognise(stored, model.conv_of_weight(name), is_right);
    if (slip.empty()) {
      slip = recognise_swap(weights, checkpoint.tensors, [&](const Array& other) {
        return within_rounding(stored, other.values, tensor->type, block);
      });
    }
    comparison.tensor_differs(
        "checkpoint.values", name,
        cat("differs from the checkpoint by more than ", ggml_type_name(tensor->type), " rounding"),
        slip);
  }
  for (const Weights::Entry& entry : weights.entries()) {
    if (checkpoint.tensors.count(entry.role)) continue;
    comparison.tensor_differs("checkpoint.values", entry.role, "the checkpoint lacks it", "");
  }
  findings.otherwise_pass("checkpoint.values", compared,
                          " tensors hold the checkpoint's values, to within rounding");
}

void compare_with_record(const Weights& weights, const Metadata& metadata,
                         const Architecture& model, const Record& record, Causes& causes,
                         Findings& findings) {
  const Comparison comparison{"the stored probe", weights, metadata, causes, findings};
  comparison.compare_settings("record.settings", model, record.settings);

  size_t compared = 0;
  for (const Weights::Entry& entry : weights.entries()) {
    const ggml_tensor* tensor = entry.tensor;
    if (!is_readable(*tensor)) continue;
    ++compared;
    const auto recorded = record.crc32.find(tensor->name);
    if (recorded == record.crc32.end()) {
      comparison.tensor_differs("record.digest", entry.role, "added since the export", "");
      continue;
    }
    const size_t size = ggml_nbytes(tensor);
    const int64_t found = crc32(tensor->data, size);
    if (found == recorded->second) continue;

    const auto is_right = [&](const Values& values) {
      // Quantising twice does not give the same bytes, so there is nothing to recognise.
      if (ggml_is_quantized(tensor->type)) return false;
      std::vector<char> bytes(size);
      ggml_quantize_chunk(tensor->type, values.data(), bytes.data(), 0, 1, values.size(), nullptr);
      return crc32(bytes.data(), size) == recorded->second;
    };
    std::string slip = recognise(values_of(*tensor), model.conv_of_weight(entry.role), is_right);
    if (slip.empty())
      slip = recognise_swap(weights, record.crc32, [&](int64_t crc) { return crc == found; });
    comparison.tensor_differs("record.digest", entry.role, "changed since the export", slip);
  }
  findings.otherwise_pass("record.digest", compared, " tensors are as they were exported");
}

}  // namespace voxrecipe
