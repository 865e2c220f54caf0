#include "port_rules.h"

#include <algorithm>
#include <cmath>

#include "values.h"

namespace voxrecipe {
namespace {

void check_listed_shapes(const GgufFile& file, const Weights& weights, Findings& findings) {
  const Layout& layout = weights.layout();
  if (file.type_of(layout.ranks_key).empty() && file.type_of(layout.shapes_key).empty()) return;
  const auto ranks = file.integers(layout.ranks_key), lengths = file.integers(layout.shapes_key);

  std::vector<int64_t> starts = {0};
  for (const int64_t rank : ranks.value_or(std::vector<int64_t>{})) {
    if (rank >= 0 && rank <= UINT8_MAX) starts.push_back(starts.back() + rank);
  }
  if (!ranks || !lengths || ranks->size() != file.tensors().size() ||
      starts.size() != ranks->size() + 1 ||
      starts.back() != static_cast<int64_t>(lengths->size())) {
    return findings.fail("metadata.shape", layout.ranks_key, "with ", layout.shapes_key,
                         ", it must give the shape of each of the ", file.tensors().size(),
                         " tensors. Convert the model again");
  }
  for (const auto& [role, tensor, index] : weights.entries()) {
    const std::vector<int64_t> stated(lengths->begin() + starts[index],
                                      lengths->begin() + starts[index + 1]);
    if (has_shape(*tensor, stated)) continue;
    findings.fail("metadata.shape", layout.shapes_key, "gives ", escaped(tensor->name),
                  " the shape ", escaped(listed(stated)), ", but it is ",
                  listed(shape_of(*tensor)));
  }
}

void compare_tensor(const GgufFile& file, const std::string& name, const Array& expected,
                    Findings& findings) {
  const ggml_tensor* stored = file.tensor(name);
  if (!stored) {
    return findings.fail("tensor.missing", name, "absent; expected ", listed(expected.shape));
  }
  if (!has_shape(*stored, expected.shape)) {
    return findings.fail("tensor.shape", name, listed(shape_of(*stored)), ", expected ",
                         listed(expected.shape));
  }
  if (!is_readable(*stored)) {
    return findings.fail("tensor.type", name, ggml_type_name(stored->type), ", expected f32");
  }
  // The file's own alignment may not suit the type.
  const auto* first = static_cast<const char*>(stored->data);
  std::vector<char> aligned(first, first + ggml_nbytes(stored));
  ggml_tensor copy = *stored;
  copy.data = aligned.data();
  const std::vector<float> values = values_of(copy);

  const float peak = *std::max_element(expected.values.begin(), expected.values.end());
  const auto close = [&](float a, float b) { return std::fabs(a - b) <= 1e-3f * peak; };
  if (!std::equal(values.begin(), values.end(), expected.values.begin(), close)) {
    findings.fail("layout.front_end", name,
                  "is not what the mel settings give. The port computes its mel with this tensor");
  }
}

}  // namespace

void check_tensor_lists(const GgufFile& file, const Weights& weights, Findings& findings) {
  const std::string& key = weights.layout().names_key;
  if (key.empty()) return;
  const auto names = file.texts(key);
  if (!names || names->size() != file.tensors().size()) {
    findings.fail(file.type_of(key).empty() ? "metadata.missing" : "metadata.shape", key,
                  "must list the full name of each of the ", file.tensors().size(),
                  " tensors. Convert the model again");
  }
  check_listed_shapes(file, weights, findings);
}

void check_stored_front_end(const GgufFile& file, const Network& network, Findings& findings) {
  const Layout& layout = network.weights().layout();
  if (layout.filter_bank.empty()) return;
  compare_tensor(file, layout.filter_bank, network.front_end().filter_bank(), findings);
  if (!layout.window.empty())
    compare_tensor(file, layout.window, network.front_end().window(), findings);
  findings.otherwise_pass("layout.front_end", "the stored filters and window fit the settings");
}

}  // namespace voxrecipe
