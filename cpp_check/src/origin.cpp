#include "origin.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "compare/diagnosis.h"
#include "crc32.h"
#include "mel.h"
#include "values.h"

namespace voxrecipe {
namespace {

using Values = std::vector<float>;

// The first compared layer that a tensor acts on.
std::string layer_of(const std::string& role) {
  if (starts_with(role, "fc")) return "embedding";
  if (starts_with(role, "asp")) return "asp";
  const size_t skipped = starts_with(role, "blocks.") ? sizeof "blocks." : 0;
  return role.substr(0, role.find('.', skipped));
}

// Undoes each well-known slip in turn, and names the one after which the values are right.
std::string recognise(const Values& stored, const Conv* conv,
                      const std::function<bool(const Values&)>& is_right) {
  if (std::all_of(stored.begin(), stored.end(), [](float value) { return value == 0; })) {
    return "zeroed";
  }
  if (!conv || conv->out * conv->in * conv->kernel != static_cast<int64_t>(stored.size()))
    return "";

  Values undone(stored.size());
  for (const KernelOrder& order : kernel_orders(conv->out, conv->in, conv->kernel)) {
    order.for_each([&](int64_t usual, int64_t position) { undone[usual] = stored[position]; });
    if (undone != stored && is_right(undone)) return order.name;
  }
  return "";
}

struct Origin {
  const char* source;  // Completes "... has 12000".
  const Weights& weights;
  const Metadata& metadata;
  Causes& causes;
  Findings& findings;

  void tensor_differs(const std::string& role, const std::string& difference,
                      const std::string& slip) const {
    findings.fail("record.digest", weights.name_of(role), difference, slip.empty() ? "" : ": ",
                  slip);
    blame(weights, role, slip, causes);
  }

  void compare_settings(const char* id, const Architecture& model, const Settings& wanted) const {
    const Settings& found = model.settings;
    const auto key = [&](const char* name) { return metadata.subject(weights.layout(), name); };
    if (found.architecture != wanted.architecture) {
      return findings.fail(id, key("architecture"), found.architecture, ", but ", source, " has ",
                           escaped(wanted.architecture));
    }
    if (found.features != wanted.features) {
      causes.emplace("mel", "another front end");
      return findings.fail(id, key("features"), "the file states ", describe_features(found),
                           ", but the weights learnt on ", describe_features(wanted));
    }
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

void blame(const Weights& weights, const std::string& role, const std::string& slip,
           Causes& causes) {
  causes.emplace(layer_of(role),
                 cat(escaped(weights.name_of(role)), " ", slip.empty() ? "differs" : slip));
}

void compare_with_checkpoint(const Weights& weights, const Metadata& metadata,
                             const Architecture& model, const Settings& checkpoint, Causes& causes,
                             Findings& findings) {
  Origin{"the checkpoint", weights, metadata, causes, findings}.compare_settings(
      "checkpoint.settings", model, checkpoint);
}

void compare_with_record(const Weights& weights, const Metadata& metadata,
                         const Architecture& model, const Record& record, Causes& causes,
                         Findings& findings) {
  const Origin origin{"the stored probe", weights, metadata, causes, findings};
  origin.compare_settings("record.settings", model, record.settings);

  size_t compared = 0;
  for (const Weights::Entry& entry : weights.entries()) {
    const ggml_tensor* tensor = entry.tensor;
    if (!is_readable(*tensor)) continue;
    ++compared;
    const auto recorded = record.crc32.find(tensor->name);
    if (recorded == record.crc32.end()) {
      origin.tensor_differs(entry.role, "added since the export", "");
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
    for (const auto& [name, crc] : record.crc32) {
      if (slip.empty() && crc == found) slip = "swapped with " + escaped(weights.name_of(name));
    }
    origin.tensor_differs(entry.role, "changed since the export", slip);
  }
  findings.otherwise_pass("record.digest", compared, " tensors are as they were exported");
}

}  // namespace voxrecipe
