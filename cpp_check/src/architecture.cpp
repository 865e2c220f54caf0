#include "architecture.h"

#include <algorithm>
#include <numeric>

#include "bounds.h"

namespace voxrecipe {
namespace {

// Every size is stated several times over, by keys, weights and biases. Going with the majority
// blames the one that is wrong, and not the dozens that disagree with it.
class Vote {
 public:
  // The usual value breaks a tie, and stands in when nothing votes.
  Vote(int64_t usual, int64_t most) : usual_(usual), most_(most), weights_{{usual, 1}} {}

  Vote& add(int64_t value) {
    if (value >= 1 && value <= most_) weights_[value] += 2;
    return *this;
  }

  int64_t usual() const { return usual_; }

  int64_t winner() const {
    const auto lighter = [](const auto& a, const auto& b) { return a.second < b.second; };
    return std::max_element(weights_.begin(), weights_.end(), lighter)->first;
  }

 private:
  int64_t usual_, most_;
  std::map<int64_t, int> weights_;
};

// What the tensors of a module say about its sizes. 0 where they say nothing.
class Witness {
 public:
  Witness(const Weights& weights, const std::string& module)
      : weight_(weights.tensor(module + ".weight")), bias_(weights.tensor(module + ".bias")) {}

  bool present() const { return weight_ || bias_; }
  int64_t bias() const { return bias_ ? ggml_nelements(bias_) : 0; }
  int64_t out() const { return weight_ ? weight_->ne[flat() ? 1 : 2] : 0; }
  int64_t in() const { return weight_ && !flat() ? weight_->ne[1] : 0; }
  int64_t columns() const { return out() ? ggml_nelements(weight_) / out() : 0; }
  int64_t kernel(int64_t in) const {
    const int64_t taps = !weight_ ? 0 : flat() ? weight_->ne[0] / in : weight_->ne[0];
    return taps % 2 == 1 ? taps : 0;
  }

 private:
  bool flat() const { return ggml_n_dims(weight_) < 3; }
  const ggml_tensor *weight_, *bias_;
};

class Inference {
 public:
  Inference(const GgufFile& file, const Weights& weights, const Metadata& metadata,
            Findings& findings)
      : file_(file), weights_(weights), metadata_(metadata), findings_(findings) {}

  Architecture run() {
    const Witness first(weights_, "blocks.0.conv"), mfa(weights_, "mfa.conv"), fc(weights_, "fc");
    Vote widths(512, bounds::kWidth);
    widths.add(first.out()).add(first.bias());
    for (int64_t n = 1; n <= bounds::kBlocks; ++n) {
      widths.add(in_block(n, "tdnn1.conv").bias()).add(in_block(n, "tdnn2.conv").bias());
    }
    const int64_t channels = settle("channels", widths, "the blocks' tensors");

    Vote depths(3, bounds::kBlocks);
    const bool has_norms = weights_.layout().norm.has_value();
    depths.add(last_block_present()).add((has_norms ? mfa.columns() : mfa.bias()) / channels);
    model_.blocks = settle("n_blocks", depths, "the tensors", 3);
    model_.n_mels = settle("n_mels", Vote(128, bounds::kMels).add(first.in()),
                           "the inputs of " + weights_.name_of("blocks.0.conv.weight"), 128);
    const int64_t embedding =
        settle("embedding_dim", Vote(1024, bounds::kWidth).add(fc.out()).add(fc.bias()),
               weights_.name_of("fc.weight") + " and " + weights_.name_of("fc.bias"));

    model_.settings = metadata_.settings;
    model_.settings.dilations = read_dilations();
    const auto& dilations = model_.settings.dilations;

    const int64_t joined = channels * model_.blocks;
    const Witness query(weights_, "asp.tdnn.conv"), scores(weights_, "asp.conv");
    const int64_t pooled =
        !has_norms
            ? joined
            : settle("mfa_channels",
                     Vote(joined, bounds::kWidth).add(mfa.out()).add(mfa.bias()).add(scores.bias()),
                     "the pooling's tensors");
    const int64_t attention =
        settle("attention_channels",
               Vote(128, bounds::kWidth).add(query.out()).add(query.bias()).add(scores.in()),
               "the pooling's tensors");

    auto& convs = model_.convs;
    convs["blocks.0.conv"] = {channels, model_.n_mels,
                              Vote(5, bounds::kKernel).add(first.kernel(model_.n_mels)).winner(),
                              dilations.front()};
    model_.res2net_scale = res2net_scale(channels);
    for (int64_t n = 1; n <= model_.blocks; ++n) add_block(n, channels);
    convs["mfa.conv"] = {pooled, joined, Vote(1, bounds::kKernel).add(mfa.kernel(joined)).winner(),
                         dilations.back()};
    const bool lacks_context = model_.is_wespeakers() && query.columns() == pooled;
    convs["asp.tdnn.conv"] = {attention, lacks_context ? pooled : 3 * pooled};
    convs["asp.conv"] = {pooled, attention};
    convs["fc"] = {embedding, 2 * pooled};
    if (has_norms) add_norms();
    check_per_layer("widths", &Conv::out, bounds::kWidth);
    check_per_layer("kernel_sizes", &Conv::kernel, bounds::kKernel);
    return model_;
  }

 private:
  Witness in_block(int64_t n, const char* module) const {
    return {weights_, block_name(n) + "." + module};
  }

  void add_norms() {
    for (const auto& [module, conv] : model_.convs) {
      const bool in_blocks = starts_with(module, "blocks.") && ends_with(module, ".conv");
      const bool is_late_unit = module == "mfa.conv" || module == "asp.tdnn.conv";
      if (in_blocks || (is_late_unit && !model_.is_wespeakers())) {
        model_.norms[norm_name(module)] = conv.out;
      }
    }
    const Conv& fc = model_.convs.at("fc");
    model_.norms["asp_bn"] = fc.in;
    if (model_.is_wespeakers() && Witness(weights_, "fc_bn").present())
      model_.norms["fc_bn"] = fc.out;
  }

  int64_t last_block_present() const {
    int64_t n = bounds::kBlocks;
    while (n > 0 && !in_block(n, "tdnn1.conv").present() && !in_block(n, "tdnn2.conv").present()) {
      --n;
    }
    return n;
  }

  // Reports each key that contradicts the tensors. `constant` is what the ports' readers have
  // built in, for a size that they neither read from a key nor take from the tensors.
  int64_t settle(const char* setting, Vote tensors, const std::string& witnesses,
                 int64_t constant = 0) {
    const Layout& layout = weights_.layout();
    const bool assumed = !layout.is_ours() && !metadata_.keys.count(setting);
    if (assumed) tensors.add(constant);
    const auto [first, end] = metadata_.stated.equal_range(setting);
    const int64_t size = tensors.add(first == end ? 0 : first->second.value).winner();
    const std::string evidence = cat(", but ", escaped(witnesses), " say ", size);
    for (auto stated = first; stated != end; ++stated) {
      if (stated->second.value == size) continue;
      findings_.fail("metadata.shape", stated->second.key, stated->second.value, evidence,
                     ". An exporter must take this key from the weights");
    }

    if (!assumed) return size;
    const std::string subject = metadata_.subject(layout, setting);
    if (subject != setting && size != tensors.usual()) {
      findings_.fail("metadata.missing", subject, "absent, so readers take ", tensors.usual(),
                     evidence);
    } else if (constant != 0 && size != constant) {
      findings_.fail("layout.constant", subject, "readers of this layout have ", constant,
                     " built in", evidence);
    }
    return size;
  }

  std::vector<int64_t> read_dilations() const {
    std::vector<int64_t> usual(model_.blocks + 2, 1);
    std::iota(usual.begin(), usual.end() - 1, 1);
    return read_per_layer(file_, metadata_, "dilations", model_.blocks, bounds::kDilation,
                          findings_)
        .value_or(usual);
  }

  void check_per_layer(const char* setting, int64_t Conv::* size, int64_t most) const {
    const auto stated = read_per_layer(file_, metadata_, setting, model_.blocks, most, findings_);
    if (!stated) return;
    std::vector<int64_t> found = {model_.convs.at("blocks.0.conv").*size};
    for (int64_t n = 1; n <= model_.blocks; ++n) {
      // A block's kernel is that of its branches, and its width that of its other convolutions.
      const bool of_branch = size == &Conv::kernel && model_.res2net_scale > 1;
      found.push_back(
          model_.convs.at(of_branch ? branch_name(n, 0) : block_name(n) + ".tdnn1.conv").*size);
    }
    found.push_back(model_.convs.at("mfa.conv").*size);
    if (*stated == found) return;
    findings_.fail("metadata.shape", metadata_.keys.at(setting), listed(*stated),
                   ", but the tensors say ", listed(found));
  }

  int64_t res2net_scale(int64_t channels) {
    Vote scales(channels % 8 == 0 ? 8 : 1, bounds::kRes2NetScale);
    // At a scale of 1 there are no branches. Only a key or the record tells that from their loss.
    if (const auto exported = file_.texts(kDigestNamesKey)) {
      const auto is_branch = [](const std::string& name) {
        return name.find("res2net") != name.npos;
      };
      if (std::none_of(exported->begin(), exported->end(), is_branch)) scales.add(1);
    }
    for (int64_t n = 1; n <= model_.blocks; ++n) {
      for (int64_t i = 0; i + 1 < bounds::kRes2NetScale; ++i) {
        const Witness branch(weights_, branch_name(n, i));
        for (const int64_t width : {branch.bias(), branch.out()}) {
          if (width != 0 && channels % width == 0) scales.add(channels / width);
        }
      }
    }
    const int64_t scale = settle("res2net_scale", scales, "the branches' tensors", 8);
    if (channels % scale == 0) return scale;
    findings_.fail("metadata.shape", metadata_.subject(weights_.layout(), "res2net_scale"), scale,
                   " does not divide the ", channels, " channels");
    return 1;
  }

  void add_block(int64_t n, int64_t channels) {
    const int64_t branches = model_.res2net_scale - 1, width = channels / model_.res2net_scale;
    Vote kernels(3, bounds::kKernel);
    for (int64_t i = 0; i < branches; ++i) {
      kernels.add(Witness(weights_, branch_name(n, i)).kernel(width));
    }
    for (int64_t i = 0; i < branches; ++i) {
      model_.convs[branch_name(n, i)] = {width, width, kernels.winner(),
                                         model_.settings.dilations[n]};
    }
    const Witness down = in_block(n, "se_block.conv1"), up = in_block(n, "se_block.conv2");
    const std::string block = block_name(n);
    const int64_t squeezed = settle(
        "se_channels", Vote(128, bounds::kWidth).add(down.out()).add(down.bias()).add(up.in()),
        "the tensors of " + block);
    model_.convs[block + ".tdnn1.conv"] = {channels, channels};
    model_.convs[block + ".tdnn2.conv"] = {channels, channels};
    model_.convs[block + ".se_block.conv1"] = {squeezed, channels};
    model_.convs[block + ".se_block.conv2"] = {channels, squeezed};
  }

  const GgufFile& file_;
  const Weights& weights_;
  const Metadata& metadata_;
  Findings& findings_;
  Architecture model_;
};

void check_shape(const Weights::Entry& entry, std::vector<int64_t> shape, const Layout& layout,
                 Findings& findings) {
  const ggml_tensor& tensor = *entry.tensor;
  const auto found = shape_of(tensor);
  if (shape.size() == 3) {
    const std::vector<int64_t> flat = {shape[0], shape[1] * shape[2]};
    const bool as_linear = entry.role == "fc.weight" && found.size() < 3 && shape[0] > 1;
    if (layout.flat_pointwise && shape[2] == 1 && has_shape(tensor, flat)) return;
    if (layout.flat_kernels && (as_linear || ggml_is_quantized(tensor.type))) {
      shape = flat;
    } else if (!layout.flat_kernels && has_shape(tensor, flat) && !has_shape(tensor, shape)) {
      return findings.fail("tensor.shape", tensor.name, listed(found), ", expected ", listed(shape),
                           ": it is flattened, and readers of this layout take a kernel's sizes ",
                           "from its three axes. Keep the encoder out of quantisation, in F16");
    }
  }
  if (has_shape(tensor, shape)) return;
  const bool permuted = std::is_permutation(found.begin(), found.end(), shape.begin(), shape.end());
  findings.fail("tensor.shape", tensor.name, listed(found), ", expected ", listed(shape),
                permuted ? ": it is transposed" : "");
}

void check_tensors(const Weights& weights, const Architecture& model, Findings& findings) {
  std::map<std::string, std::vector<int64_t>> expected;
  for (const auto& [module, conv] : model.convs) {
    expected[module + ".weight"] = {conv.out, conv.in, conv.kernel};
    expected[module + ".bias"] = {conv.out};
  }
  for (const auto& [module, channels] : model.norms) {
    for (const char* part : kNormParts) expected[module + part] = {channels};
  }
  const size_t count = expected.size();
  const Layout& layout = weights.layout();
  for (const Weights::Entry& entry : weights.entries()) {
    if (const auto shape = expected.extract(entry.role)) {
      check_shape(entry, shape.mapped(), layout, findings);
    } else {
      findings.fail("tensor.unknown", entry.tensor->name, "no part of this encoder",
                    layout.is_ours()
                        ? ". Leave out other modules, and prefixes such as \"speaker_encoder.\""
                        : ", though named like one. Readers will leave it out");
    }
  }
  for (const auto& [role, shape] : expected) {
    findings.fail("tensor.missing", weights.name_of(role), "absent; expected ", listed(shape));
  }
  findings.otherwise_pass("tensor.missing", "all ", count, " tensors are there");
  findings.otherwise_pass("tensor.shape", "the shapes agree with each other");
}

}  // namespace

std::string block_name(int64_t block) { return "blocks." + std::to_string(block); }

std::string branch_name(int64_t block, int64_t branch) {
  return block_name(block) + ".res2net_block.blocks." + std::to_string(branch) + ".conv";
}

std::string norm_name(const std::string& conv) {
  return ends_with(conv, ".conv") ? conv.substr(0, conv.rfind('.')) + ".norm" : conv + "_bn";
}

bool is_per_channel(std::string_view role) {
  return ends_with(role, ".bias") || role.find(".norm.") != role.npos ||
         role.find("_bn.") != role.npos;
}

const Conv* Architecture::conv_of_weight(std::string_view role) const {
  const auto found = convs.find(std::string(role.substr(0, role.rfind('.'))));
  return found == convs.end() || is_per_channel(role) ? nullptr : &found->second;
}

std::vector<std::string> Architecture::layer_names() const {
  std::vector<std::string> names = {"mel"};
  for (int64_t n = 0; n <= blocks; ++n) names.push_back(block_name(n));
  names.insert(names.end(), {"mfa", "asp", "embedding"});
  return names;
}

Architecture infer_architecture(const GgufFile& file, const Weights& weights,
                                const Metadata& metadata, Findings& findings) {
  Architecture model = Inference(file, weights, metadata, findings).run();
  findings.otherwise_pass("metadata.missing", "every key that readers need is there");
  findings.otherwise_pass("metadata.shape", "the keys agree with the tensors");
  check_tensors(weights, model, findings);
  return model;
}

}  // namespace voxrecipe
