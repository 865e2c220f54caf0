#include "network.h"

#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>

#include "bounds.h"
#include "graph.h"
#include "values.h"

namespace voxrecipe {
namespace {

using Tensor = Graph::Tensor;
using Outputs = std::map<std::string, Tensor>;

class Ecapa {
 public:
  Ecapa(Graph& graph, const Weights& weights, const Architecture& model, const Run& how,
        PackedWeights& packed)
      : graph_(graph),
        context_(graph.context()),
        weights_(weights),
        model_(model),
        how_(how),
        packed_(packed) {}

  Outputs build(Tensor mel) {
    Outputs outputs{{"mel", mel}};
    Tensor x = outputs["blocks.0"] = tdnn("blocks.0.conv", normalised(mel));
    std::vector<Tensor> blocks;
    for (int64_t n = 1; n <= model_.blocks; ++n) {
      blocks.push_back(x = outputs[block_name(n)] = se_res2net_block(n, x));
    }
    x = outputs["mfa"] = tdnn("mfa.conv", graph_.concat(blocks));
    x = outputs["asp"] = norm("asp_bn", attentive_pooling(x));
    outputs["embedding"] = norm("fc_bn", linear("fc", x));
    return outputs;
  }

 private:
  Tensor normalised(Tensor mel) {
    const std::string& features = model_.settings.features;
    if (features == "qwen3-tts") return mel;
    return graph_.centre(mel, features == "speechbrain" ? 80 : INFINITY);
  }

  const std::vector<float>* substitute_for(const std::string& name) const {
    if (!how_.substitutes || !how_.substitutes->count(name)) return nullptr;
    const std::vector<float>& values = how_.substitutes->at(name).values;
    const bool fits = static_cast<int64_t>(values.size()) == ggml_nelements(weights_.tensor(name));
    return fits ? &values : nullptr;
  }

  // It follows a ReLU, so it cannot be folded into the convolution.
  Tensor norm(const std::string& module, Tensor x) {
    if (!model_.norms.count(module)) return x;
    const auto part = [&](const char* name) {
      const std::vector<float>* given = substitute_for(module + name);
      return given ? *given : values_of(*weights_.tensor(module + name));
    };
    std::vector<float> scales = part(".weight"), shifts = part(".bias");
    const std::vector<float> means = part(".running_mean"), variances = part(".running_var");
    for (size_t c = 0; c < scales.size(); ++c) {
      scales[c] /= std::sqrt(variances[c] + 1e-5f);
      shifts[c] -= means[c] * scales[c];
    }
    return graph_.scale_shift(x, std::move(scales), std::move(shifts));
  }

  Tensor matrix(const std::string& name, int64_t columns, int64_t rows, bool in_f32) {
    if (const std::vector<float>* values = substitute_for(name)) {
      const Tensor substitute = ggml_new_tensor_2d(context_, GGML_TYPE_F32, columns, rows);
      substitute->data = const_cast<float*>(values->data());
      return substitute;
    }
    const Tensor stored = ggml_reshape_2d(context_, weights_.tensor(name), columns, rows);
    return in_f32 && stored->type != GGML_TYPE_F32 ? ggml_cast(context_, stored, GGML_TYPE_F32)
                                                   : stored;
  }

  Tensor weight(const std::string& module) {
    const Conv& conv = model_.convs.at(module);
    return matrix(module + ".weight", conv.in * conv.kernel, conv.out, how_.in_f32);
  }

  Tensor bias(const std::string& module) {
    return matrix(module + ".bias", model_.convs.at(module).out, 1, /*in_f32=*/true);
  }

  Tensor product(const std::string& module, Tensor matrix, Tensor x) {
    if (!how_.packs_q8 || x->ne[1] == 1 || !PackedQ8::suits(*matrix))
      return ggml_mul_mat(context_, matrix, x);
    const PackedQ8* packed = &packed_.try_emplace(module, *matrix).first->second;
    return graph_.by_frames(
        matrix->ne[1], x->ne[1], {x},
        [=](Tensor y, int64_t begin, int64_t end) { packed->multiply(x, y, begin, end); });
  }

  Tensor linear(const std::string& module, Tensor x) {
    return ggml_add(context_, ggml_mul_mat(context_, weight(module), x), bias(module));
  }

  Tensor tdnn(const std::string& module, Tensor x) {
    const Conv& conv = model_.convs.at(module);
    if (conv.kernel > 1) x = graph_.unfold(x, conv.kernel, conv.dilation, !model_.is_wespeakers());
    return norm(norm_name(module),
                graph_.bias_relu(product(module, weight(module), x), bias(module)));
  }

  Tensor res2net(int64_t n, Tensor x) {
    const int64_t width = x->ne[0] / model_.res2net_scale;
    std::vector<Tensor> parts;
    for (int64_t i = 0; i < model_.res2net_scale; ++i)
      parts.push_back(graph_.slice(x, i * width, width));
    // One part passes untouched: WeSpeaker's last, and the others' first.
    for (int64_t branch = 0; branch + 1 < model_.res2net_scale; ++branch) {
      const int64_t i = model_.is_wespeakers() ? branch : branch + 1;
      const Tensor part = branch > 0 ? ggml_add(context_, parts[i - 1], parts[i]) : parts[i];
      parts[i] = tdnn(branch_name(n, branch), part);
    }
    return graph_.concat(parts);
  }

  Tensor se_res2net_block(int64_t n, Tensor input) {
    const std::string block = block_name(n);
    const Tensor x = tdnn(block + ".tdnn2.conv", res2net(n, tdnn(block + ".tdnn1.conv", input)));
    const Tensor squeezed = tdnn(block + ".se_block.conv1", graph_.mean(x));
    const Tensor gates = ggml_sigmoid(context_, linear(block + ".se_block.conv2", squeezed));
    return graph_.scale_add(x, gates, input);
  }

  Tensor attentive_pooling(Tensor x) {
    const int64_t channels = x->ne[0];
    const Tensor query = weight("asp.tdnn.conv");
    const double frames = static_cast<double>(x->ne[1]);
    Graph::Deviation of_context, of_pooling;
    if (model_.is_wespeakers()) {
      of_context = {0, frames / (frames - 1), 1e-7};
      of_pooling.least = 1e-7;
    }
    Tensor offset = bias("asp.tdnn.conv");
    if (query->ne[0] > channels) {
      // The mean and std are the same in every frame, so their product joins the bias.
      const Tensor context = graph_.mean_and_std(x, of_context);
      offset = ggml_add(
          context_, ggml_mul_mat(context_, graph_.slice(query, channels, 2 * channels), context),
          offset);
    }
    const Tensor local = product("asp.tdnn.conv", graph_.slice(query, 0, channels), x);
    const Tensor hidden = graph_.tanh(model_.is_wespeakers()
                                          ? ggml_add(context_, local, offset)
                                          : norm("asp.tdnn.norm", graph_.bias_relu(local, offset)));
    // The softmax over time cancels asp.conv.bias.
    const Tensor logits = product("asp.conv", weight("asp.conv"), hidden);
    return graph_.softmax_weighted_mean_and_std(x, logits, of_pooling);
  }

  Graph& graph_;
  ggml_context* context_;
  const Weights& weights_;
  const Architecture& model_;
  const Run& how_;
  PackedWeights& packed_;
};

Array channels_first(const ggml_tensor* x) {
  const int64_t channels = x->ne[0], frames = x->ne[1];
  Array array{{channels, frames}, std::vector<float>(channels * frames)};
  for (int64_t t = 0; t < frames; ++t) {
    for (int64_t c = 0; c < channels; ++c) array.values[c * frames + t] = frame(x, t)[c];
  }
  return array;
}

}  // namespace

Network::Network(Weights weights, Architecture model)
    : weights_(std::move(weights)),
      model_(std::move(model)),
      front_end_(model_.settings, model_.n_mels),
      activations_(ggml_gallocr_new(ggml_backend_cpu_buffer_type())) {}

size_t Network::min_samples() const {
  int64_t padding = 0;
  for (const auto& [module, conv] : model_.convs) {
    padding = std::max(padding, conv.kernel / 2 * conv.dilation);
  }
  return front_end_.samples_for(padding + 1);
}

size_t Network::max_samples() const { return front_end_.samples_for(bounds::kFrames); }

ggml_type Network::precision() const {
  for (const ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q8_0, GGML_TYPE_BF16, GGML_TYPE_F16}) {
    for (const Weights::Entry& entry : weights_.entries()) {
      if (entry.tensor->type == type) return type;
    }
  }
  return GGML_TYPE_F32;
}

std::string Network::fault_in(const float* pcm, size_t samples) const {
  const int64_t rate = model_.settings.sample_rate;
  if (samples < min_samples()) {
    return cat("the audio has ", samples, " samples, and the encoder needs at least ",
               min_samples(), " at ", rate, " Hz");
  }
  if (samples > max_samples()) {
    return cat("the audio is over the limit of ", max_samples() / rate, " s. Split it");
  }
  if (!std::all_of(pcm, pcm + samples, [](float sample) { return std::isfinite(sample); })) {
    return "the audio holds inf or NaN";
  }
  return "";
}

bool Network::compute(ggml_cgraph* nodes, int threads) {
  ggml_cplan plan = ggml_graph_plan(nodes, std::clamp(threads, 1, bounds::kThreads), nullptr);
  if (plan.work_size > scratch_size_) {
    scratch_ = allocate_aligned(plan.work_size);
    scratch_size_ = plan.work_size;
  }
  plan.work_data = reinterpret_cast<uint8_t*>(scratch_.get());
  return ggml_gallocr_reserve(activations_.get(), nodes) &&
         ggml_gallocr_alloc_graph(activations_.get(), nodes) &&
         ggml_graph_compute(nodes, &plan) == GGML_STATUS_SUCCESS;
}

Result<Layers> Network::run(const float* pcm, size_t samples, const Run& how) try {
  if (std::string fault = fault_in(pcm, samples); !fault.empty()) return {{}, fault};

  constexpr size_t kMostNodesPerConv = 16;
  const std::lock_guard<std::mutex> lock(busy_);
  Graph graph(kMostNodesPerConv * model_.convs.size());
  const Tensor mel = graph.by_frames(model_.n_mels, front_end_.frames_in(samples), {},
                                     [&](Tensor y, int64_t begin, int64_t end) {
                                       front_end_.compute(pcm, samples, begin, end, frame(y, 0));
                                     });
  Outputs outputs = Ecapa(graph, weights_, model_, how, packed_).build(mel);
  if (!how.every_layer) outputs = {*outputs.find("embedding")};
  for (const auto& [name, tensor] : outputs) graph.keep(tensor);
  if (!compute(graph.nodes(), how.threads)) throw std::bad_alloc();

  Layers layers;
  for (const auto& [name, tensor] : outputs) layers[name] = channels_first(tensor);
  return {std::move(layers), ""};
} catch (const std::bad_alloc&) {
  return {{}, cat("out of memory for ", samples, " samples. Split the audio")};
}

}  // namespace voxrecipe
