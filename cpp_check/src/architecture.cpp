#include "architecture.h"

#include <algorithm>

#include "bounds.h"

namespace voxrecipe {
namespace {

// Every size is stated several times over, by keys, weights and biases. Going with the majority
// blames the one that is wrong, and not the dozens that disagree with it.
class Vote {
 public:
  // The usual value breaks a tie, and stands in when nothing votes.
  Vote(int64_t usual, int64_t most) : most_(most), weights_{{usual, 1}} {}

  Vote& add(int64_t value) {
    if (value >= 1 && value <= most_) weights_[value] += 2;
    return *this;
  }

  int64_t winner() const {
    const auto lighter = [](const auto& a, const auto& b) { return a.second < b.second; };
    return std::max_element(weights_.begin(), weights_.end(), lighter)->first;
  }

 private:
  int64_t most_;
  std::map<int64_t, int> weights_;
};

// What the tensors of a module say about its sizes. 0 where they say nothing.
class Witness {
 public:
  Witness(const GgufFile& file, const std::string& module)
      : weight_(file.tensor(module + ".weight")), bias_(file.tensor(module + ".bias")) {}

  bool present() const { return weight_ || bias_; }
  int64_t bias() const { return bias_ ? ggml_nelements(bias_) : 0; }
  int64_t out() const { return weight_ ? weight_->ne[flat() ? 1 : 2] : 0; }
  int64_t in() const { return weight_ && !flat() ? weight_->ne[1] : 0; }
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
  Inference(const GgufFile& file, Findings& findings) : file_(file), findings_(findings) {}

  Architecture run(const Metadata& stated) {
    const Witness first(file_, "blocks.0.conv"), mfa(file_, "mfa.conv"), fc(file_, "fc");
    Vote widths(512, bounds::kWidth);
    widths.add(first.out()).add(first.bias());
    for (int64_t n = 1; n <= bounds::kBlocks; ++n) {
      widths.add(in_block(n, "tdnn1.conv").bias()).add(in_block(n, "tdnn2.conv").bias());
    }
    const int64_t channels = settle("channels", stated.channels, widths, "the blocks' tensors");

    Vote depths(3, bounds::kBlocks);
    depths.add(last_block_present()).add(mfa.bias() / channels);
    model_.blocks = settle("n_blocks", stated.n_blocks, depths, "the tensors");
    model_.n_mels = settle("n_mels", stated.n_mels, Vote(128, bounds::kMels).add(first.in()),
                           "the inputs of blocks.0.conv.weight");
    const int64_t embedding =
        settle("embedding_dim", stated.embedding_dim,
               Vote(1024, bounds::kWidth).add(fc.out()).add(fc.bias()), "fc.weight and fc.bias");

    model_.settings = stated.settings;
    model_.settings.dilations = read_dilations(file_, model_.blocks, findings_);
    const auto& dilations = model_.settings.dilations;

    const int64_t joined = channels * model_.blocks;
    const Witness query(file_, "asp.tdnn.conv"), scores(file_, "asp.conv");
    const int64_t attention =
        Vote(128, bounds::kWidth).add(query.out()).add(query.bias()).add(scores.in()).winner();

    auto& convs = model_.convs;
    convs["blocks.0.conv"] = {channels, model_.n_mels,
                              Vote(5, bounds::kKernel).add(first.kernel(model_.n_mels)).winner(),
                              dilations.front()};
    model_.res2net_scale = res2net_scale(channels);
    for (int64_t n = 1; n <= model_.blocks; ++n) add_block(n, channels);
    convs["mfa.conv"] = {joined, joined, Vote(1, bounds::kKernel).add(mfa.kernel(joined)).winner(),
                         dilations.back()};
    convs["asp.tdnn.conv"] = {attention, 3 * joined};
    convs["asp.conv"] = {joined, attention};
    convs["fc"] = {embedding, 2 * joined};
    return model_;
  }

 private:
  Witness in_block(int64_t n, const char* module) const {
    return {file_, block_name(n) + "." + module};
  }

  int64_t last_block_present() const {
    int64_t n = bounds::kBlocks;
    while (n > 0 && !in_block(n, "tdnn1.conv").present() && !in_block(n, "tdnn2.conv").present()) {
      --n;
    }
    return n;
  }

  int64_t settle(const char* name, int64_t stated, Vote tensors, const char* witnesses) {
    const int64_t size = tensors.add(stated).winner();
    if (stated != 0 && stated != size) {
      findings_.fail("metadata.shape", key(name), stated, ", but ", witnesses, " say ", size,
                     ". An exporter must take this key from the weights");
    }
    return size;
  }

  int64_t res2net_scale(int64_t channels) const {
    Vote scales(channels % 8 == 0 ? 8 : 1, bounds::kRes2NetScale);
    for (int64_t n = 1; n <= model_.blocks; ++n) {
      for (int64_t i = 0; i + 1 < bounds::kRes2NetScale; ++i) {
        const Witness branch(file_, branch_name(n, i));
        for (const int64_t width : {branch.bias(), branch.out()}) {
          if (width != 0 && channels % width == 0) scales.add(channels / width);
        }
      }
    }
    return scales.winner();
  }

  void add_block(int64_t n, int64_t channels) {
    const int64_t branches = model_.res2net_scale - 1, width = channels / model_.res2net_scale;
    Vote kernels(3, bounds::kKernel);
    for (int64_t i = 0; i < branches; ++i) {
      kernels.add(Witness(file_, branch_name(n, i)).kernel(width));
    }
    for (int64_t i = 0; i < branches; ++i) {
      model_.convs[branch_name(n, i)] = {width, width, kernels.winner(),
                                         model_.settings.dilations[n]};
    }
    const Witness down = in_block(n, "se_block.conv1"), up = in_block(n, "se_block.conv2");
    const int64_t squeezed =
        Vote(128, bounds::kWidth).add(down.out()).add(down.bias()).add(up.in()).winner();
    const std::string block = block_name(n);
    model_.convs[block + ".tdnn1.conv"] = {channels, channels};
    model_.convs[block + ".tdnn2.conv"] = {channels, channels};
    model_.convs[block + ".se_block.conv1"] = {squeezed, channels};
    model_.convs[block + ".se_block.conv2"] = {channels, squeezed};
  }

  const GgufFile& file_;
  Findings& findings_;
  Architecture model_;
};

bool has_shape(const ggml_tensor& tensor, std::vector<int64_t> shape) {
  std::reverse(shape.begin(), shape.end());
  shape.resize(GGML_MAX_DIMS, 1);
  return std::equal(shape.begin(), shape.end(), tensor.ne);
}

void check_tensors(const GgufFile& file, const Architecture& model, Findings& findings) {
  std::map<std::string, std::vector<int64_t>> expected;
  for (const auto& [module, conv] : model.convs) {
    expected[module + ".weight"] = {conv.out, conv.in, conv.kernel};
    expected[module + ".bias"] = {conv.out};
  }
  for (const ggml_tensor* tensor : file.tensors()) {
    auto entry = expected.extract(tensor->name);
    if (!entry) {
      findings.fail("tensor.unknown", tensor->name, "no part of this encoder. Leave out other ",
                    "modules, and prefixes such as \"speaker_encoder.\"");
      continue;
    }
    std::vector<int64_t>& shape = entry.mapped();
    const bool as_linear = entry.key() == "fc.weight" && ggml_n_dims(tensor) < 3 && shape[0] > 1;
    if (shape.size() == 3 && (as_linear || ggml_is_quantized(tensor->type))) {
      shape = {shape[0], shape[1] * shape[2]};
    }
    if (!has_shape(*tensor, shape)) {
      const auto found = shape_of(*tensor);
      const bool permuted =
          std::is_permutation(found.begin(), found.end(), shape.begin(), shape.end());
      findings.fail("tensor.shape", tensor->name, listed(found), ", expected ", listed(shape),
                    permuted ? ": it is transposed" : "");
    }
  }
  for (const auto& [name, shape] : expected) {
    findings.fail("tensor.missing", name, "absent; expected ", listed(shape));
  }
  findings.otherwise_pass("tensor.missing", "all ", 2 * model.convs.size(), " tensors are there");
  findings.otherwise_pass("tensor.shape", "the shapes agree with each other");
}

}  // namespace

std::string block_name(int64_t block) { return "blocks." + std::to_string(block); }

std::string branch_name(int64_t block, int64_t branch) {
  return block_name(block) + ".res2net_block.blocks." + std::to_string(branch) + ".conv";
}

bool is_bias(std::string_view tensor) { return tensor.substr(tensor.rfind('.') + 1) == "bias"; }

const Conv* Architecture::conv_of_weight(std::string_view tensor) const {
  const auto found = convs.find(std::string(tensor.substr(0, tensor.rfind('.'))));
  return found == convs.end() || is_bias(tensor) ? nullptr : &found->second;
}

std::vector<std::string> Architecture::layer_names() const {
  std::vector<std::string> names = {"mel"};
  for (int64_t n = 0; n <= blocks; ++n) names.push_back(block_name(n));
  names.insert(names.end(), {"mfa", "asp", "embedding"});
  return names;
}

Architecture infer_architecture(const GgufFile& file, const Metadata& metadata,
                                Findings& findings) {
  Architecture model = Inference(file, findings).run(metadata);
  findings.otherwise_pass("metadata.missing", "every key that readers need is there");
  findings.otherwise_pass("metadata.shape", "the keys agree with the tensors");
  check_tensors(file, model, findings);
  return model;
}

}  // namespace voxrecipe
