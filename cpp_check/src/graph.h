// A ggml graph over activations of ne = [channels, frames].
//
// Matrix products are in the weights' stored type, and but for `embed` in q8_0 on x86 are ggml's
// own. The steps between them are custom nodes: ggml pads and reduces along ne[0] only, so its
// stock nodes would transpose at each step.
#pragma once

#include <ggml-cpp.h>

#include <deque>
#include <functional>
#include <vector>

namespace voxrecipe {

class Graph {
 public:
  using Tensor = ggml_tensor*;
  // Computes the part [begin, end) of a node's work. Each thread gets one part.
  using Kernel = std::function<void(Tensor result, int64_t begin, int64_t end)>;

  // The root of (variance * factor + added), or of `least` if that is more.
  struct Deviation {
    double least = 1e-12, factor = 1, added = 0;
  };

  explicit Graph(size_t most_nodes);

  ggml_context* context() const { return context_.get(); }
  ggml_cgraph* nodes() const { return nodes_; }

  // Adds `tensor` and all that it needs, and keeps its memory from being reused.
  void keep(Tensor tensor);

  // A node of the given shape whose kernel is split by frames.
  Tensor by_frames(int64_t channels, int64_t frames, std::vector<Tensor> inputs, Kernel kernel);

  Tensor slice(Tensor x, int64_t first_channel, int64_t channels);
  Tensor concat(std::vector<Tensor> parts);

  // Gathers each frame's neighbours, in the [in, kernel] order of a PyTorch weight's row.
  // It pads by reflection or with zeros. The wrong one still scores cosine 0.9997, and is 2% off.
  Tensor unfold(Tensor x, int64_t kernel, int64_t dilation, bool reflects);

  // Raises what lies more than `range` under the peak, and removes each channel's mean over time.
  Tensor centre(Tensor x, float range);

  // These overwrite x.
  Tensor bias_relu(Tensor x, Tensor bias);
  Tensor scale_shift(Tensor x, std::vector<float> scales, std::vector<float> shifts);
  Tensor tanh(Tensor x);
  Tensor scale_add(Tensor x, Tensor channel_scales, Tensor residual);

  // Over time. The latter two give the means, then the standard deviations.
  Tensor mean(Tensor x);
  Tensor mean_and_std(Tensor x, Deviation deviation);
  Tensor softmax_weighted_mean_and_std(Tensor x, Tensor logits, Deviation deviation);

 private:
  struct Task {
    int64_t size;
    Kernel kernel;
  };

  static void run(Tensor result, int thread, int threads, void* task);
  Tensor node(int64_t channels, int64_t frames, std::vector<Tensor> inputs, Task task);
  Tensor in_place(Tensor x, std::vector<Tensor> inputs, Kernel kernel);

  ggml_context_ptr context_;
  ggml_cgraph* nodes_;
  std::deque<Task> tasks_;
};

inline float* frame(const ggml_tensor* x, int64_t t) {
  return reinterpret_cast<float*>(static_cast<char*>(x->data) + t * x->nb[1]);
}

}  // namespace voxrecipe
