#include "values.h"

#include <ggml-cpu.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "architecture.h"

namespace voxrecipe {
namespace {

bool is_supported(ggml_type type) {
  return type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16 ||
         type == GGML_TYPE_Q8_0 || type == GGML_TYPE_Q4_0;
}

void decode(const ggml_tensor& tensor, int64_t first, int64_t count, float* values) {
  const void* stored = static_cast<const char*>(tensor.data) + ggml_row_size(tensor.type, first);
  if (tensor.type == GGML_TYPE_F32) {
    std::memcpy(values, stored, count * sizeof(float));
  } else if (tensor.type == GGML_TYPE_F16) {
    // The generic conversion is scalar, and would take most of a whole check's time.
    ggml_cpu_fp16_to_fp32(static_cast<const ggml_fp16_t*>(stored), values, count);
  } else {
    ggml_get_type_traits(tensor.type)->to_float(stored, values, count);
  }
}

struct Census {
  float first = 0;
  int unlike_first = 0, not_finite = 0, nan = 0;
};

Census take_census(const ggml_tensor& tensor) {
  constexpr int64_t kChunk = 4096;
  float chunk[kChunk];
  Census census;
  for (int64_t start = 0, size = ggml_nelements(&tensor); start < size; start += kChunk) {
    const int64_t count = std::min(kChunk, size - start);
    decode(tensor, start, count, chunk);
    if (start == 0) census.first = chunk[0];
    for (int64_t i = 0; i < count; ++i) {
      census.unlike_first += chunk[i] != census.first;
      census.not_finite += !(std::fabs(chunk[i]) <= FLT_MAX);
      census.nan += std::isnan(chunk[i]);
    }
  }
  return census;
}

void check_type(const Weights::Entry& entry, const Layout& layout, Findings& findings) {
  using NarrowBias = Layout::NarrowBias;
  const ggml_tensor& tensor = *entry.tensor;
  const char* type = ggml_type_name(tensor.type);
  if (!is_supported(tensor.type) || (tensor.type == GGML_TYPE_Q4_0 && !layout.flat_pointwise)) {
    return findings.fail("tensor.type", tensor.name, type, ", expected f32, f16, bf16 or q8_0");
  }
  if (!is_per_channel(entry.role) || tensor.type == GGML_TYPE_F32) return;
  const std::string fault =
      cat(tensor.type == GGML_TYPE_F16 ? "F16" : type, " bias, expected F32. ");
  if (layout.narrow_bias == NarrowBias::aborts) {
    findings.fail("tensor.type", tensor.name, fault, "Readers of this layout add it to F32 ",
                  "activations as it is, and ggml_add aborts");
  } else if (ggml_is_quantized(tensor.type) || layout.narrow_bias == NarrowBias::unusual) {
    findings.add(
        ggml_is_quantized(tensor.type) ? Status::fail : Status::warn, "tensor.type", tensor.name,
        fault + "A reader that adds it to F32 activations without a cast aborts in ggml_add");
  }
}

void check_numbers(const ggml_tensor& tensor, bool bias, Findings& findings) {
  const Census census = take_census(tensor);
  const int64_t size = ggml_nelements(&tensor);
  if (census.not_finite > 0) {
    const int infinite = census.not_finite - census.nan;
    findings.fail("tensor.finite", tensor.name, infinite, " inf and ", census.nan, " NaN among ",
                  size, " values",
                  infinite && tensor.type == GGML_TYPE_F16
                      ? ". A weight beyond 65504 overflows f16: export as bf16 or f32"
                      : "");
  } else if (census.unlike_first == 0 && size > 1) {
    // Biases often start at zero, and one that gets no gradient stays there.
    findings.add(bias ? Status::warn : Status::fail, "tensor.constant", tensor.name,
                 cat("all ", size, " values are ", census.first, ", so it was never ",
                     bias ? "trained, or never written" : "filled in"));
  }
}

void check_variances(const ggml_tensor& tensor, Findings& findings) {
  const std::vector<float> values = values_of(tensor);
  if (std::any_of(values.begin(), values.end(), [](float value) { return value < 0; })) {
    findings.fail("tensor.finite", tensor.name, "holds a negative variance, whose root is NaN");
  }
}

}  // namespace

bool is_readable(const ggml_tensor& tensor) { return tensor.data && is_supported(tensor.type); }

std::vector<float> values_of(const ggml_tensor& tensor) {
  std::vector<float> values(ggml_nelements(&tensor));
  decode(tensor, 0, values.size(), values.data());
  return values;
}

void check_values(const Weights& weights, Findings& findings) {
  size_t scanned = 0;
  for (const Weights::Entry& entry : weights.entries()) {
    check_type(entry, weights.layout(), findings);
    if (!is_readable(*entry.tensor)) continue;
    check_numbers(*entry.tensor, is_per_channel(entry.role), findings);
    if (ends_with(entry.role, ".running_var")) check_variances(*entry.tensor, findings);
    ++scanned;
  }
  findings.otherwise_pass("tensor.type", "ggml computes with every tensor's type");
  findings.otherwise_pass("tensor.finite", "no inf or NaN in ", scanned, " tensors");
  findings.otherwise_pass("tensor.constant", "none of ", scanned, " tensors is constant");
}

}  // namespace voxrecipe
