#include "graph.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "bounds.h"
#include "mel.h"

namespace voxrecipe {
namespace {

using Tensor = Graph::Tensor;

// e^x for x <= 0, to 2e-7 of its value. Unlike std::exp it vectorises. NaN stays NaN.
inline float exp_of_negative(float x) {
  x = x < -87 ? -87 : x;
  // Adding 1.5 * 2^23 rounds to a whole number n, and leaves n + 127 in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  const float rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, in two exact steps.
  uint32_t bits;
  std::memcpy(&bits, &rounded, sizeof bits);
  bits <<= 23;
  float two_to_n;
  std::memcpy(&two_to_n, &bits, sizeof bits);
  const float tail = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
  return two_to_n * (1 + r * (1 + r * (0.5f + r * tail)));
}

inline void interleave(const float* const* rows, int64_t count, int64_t length,
                       float* __restrict out) {
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t k = 0; k < count; ++k) out[i * count + k] = rows[k][i];
  }
}

// Sums in double, so that neither a long clip nor E[x^2] - E[x]^2 loses digits that float keeps.
struct Moments {
  explicit Moments(int64_t channels) : weight(channels), sum(channels), squares(channels) {}

  void write(float* means, float* deviations, const Graph::Deviation& how) const {
    for (size_t c = 0; c < sum.size(); ++c) {
      const double mean = sum[c] / weight[c], variance = squares[c] / weight[c] - mean * mean;
      means[c] = static_cast<float>(mean);
      deviations[c] =
          static_cast<float>(std::sqrt(std::max(variance * how.factor + how.added, how.least)));
    }
  }

  std::vector<double> weight, sum, squares;
};

}  // namespace

Graph::Graph(size_t most_nodes)
    : context_(ggml_init(
          {2 * most_nodes * ggml_tensor_overhead() + ggml_graph_overhead_custom(most_nodes, false),
           nullptr, /*no_alloc=*/true})),
      nodes_(ggml_new_graph_custom(context(), most_nodes, false)) {}

void Graph::keep(Tensor tensor) {
  ggml_set_output(tensor);
  if (tensor->view_src) ggml_set_output(tensor->view_src);
  ggml_build_forward_expand(nodes_, tensor);
}

void Graph::run(Tensor result, int thread, int threads, void* task) {
  const auto& [size, kernel] = *static_cast<const Task*>(task);
  // Parts start at multiples of 16, so no value's rounding depends on the number of threads.
  const auto edge = [&, size = size](int i) {
    return std::min(size, GGML_PAD(size * i / threads, 16));
  };
  if (edge(thread) < edge(thread + 1)) kernel(result, edge(thread), edge(thread + 1));
}

Tensor Graph::node(int64_t channels, int64_t frames, std::vector<Tensor> inputs, Task task) {
  return ggml_custom_4d(context(), GGML_TYPE_F32, channels, frames, 1, 1, inputs.data(),
                        static_cast<int>(inputs.size()), run, GGML_N_TASKS_MAX,
                        &tasks_.emplace_back(std::move(task)));
}

Tensor Graph::by_frames(int64_t channels, int64_t frames, std::vector<Tensor> inputs,
                        Kernel kernel) {
  return node(channels, frames, std::move(inputs), {frames, std::move(kernel)});
}

Tensor Graph::in_place(Tensor x, std::vector<Tensor> inputs, Kernel kernel) {
  return ggml_custom_inplace(context(), x, inputs.data(), static_cast<int>(inputs.size()), run,
                             GGML_N_TASKS_MAX,
                             &tasks_.emplace_back(Task{x->ne[1], std::move(kernel)}));
}

Tensor Graph::slice(Tensor x, int64_t first_channel, int64_t channels) {
  return ggml_view_2d(context(), x, channels, x->ne[1], x->nb[1],
                      ggml_row_size(x->type, first_channel));
}

Tensor Graph::concat(std::vector<Tensor> parts) {
  constexpr size_t kMostInputs = GGML_MAX_SRC - 1;
  while (parts.size() > kMostInputs) {
    const Tensor tail = concat({parts.end() - kMostInputs, parts.end()});
    parts.resize(parts.size() - kMostInputs);
    parts.push_back(tail);
  }
  int64_t channels = 0;
  for (const Tensor part : parts) channels += part->ne[0];
  return by_frames(channels, parts[0]->ne[1], parts, [parts](Tensor y, int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      float* next = frame(y, t);
      for (const Tensor part : parts) next = std::copy_n(frame(part, t), part->ne[0], next);
    }
  });
}

Tensor Graph::unfold(Tensor x, int64_t kernel, int64_t dilation, bool reflects) {
  const int64_t channels = x->ne[0], frames = x->ne[1];
  const std::vector<float> zeros(channels);
  return by_frames(channels * kernel, frames, {x}, [=](Tensor y, int64_t begin, int64_t end) {
    const float* taps[bounds::kKernel];
    for (int64_t t = begin; t < end; ++t) {
      for (int64_t k = 0; k < kernel; ++k) {
        const int64_t wanted = t + (k - kernel / 2) * dilation, found = reflected(wanted, frames);
        taps[k] = reflects || found == wanted ? frame(x, found) : zeros.data();
      }
      // The loop vectorises only where the compiler knows the kernel's size.
      if (kernel == 3) {
        interleave(taps, 3, channels, frame(y, t));
      } else if (kernel == 5) {
        interleave(taps, 5, channels, frame(y, t));
      } else {
        interleave(taps, kernel, channels, frame(y, t));
      }
    }
  });
}

Tensor Graph::centre(Tensor x, float range) {
  const int64_t channels = x->ne[0], frames = x->ne[1];
  const auto kernel = [=](Tensor y, int64_t begin, int64_t end) {
    const float floor = *std::max_element(frame(x, 0), frame(x, frames)) - range;
    std::vector<double> sums(channels);
    for (int64_t t = 0; t < frames; ++t) {
      for (int64_t c = begin; c < end; ++c)
        sums[c] += frame(y, t)[c] = std::max(frame(x, t)[c], floor);
    }
    for (int64_t t = 0; t < frames; ++t) {
      for (int64_t c = begin; c < end; ++c) frame(y, t)[c] -= static_cast<float>(sums[c] / frames);
    }
  };
  return node(channels, frames, {x}, {channels, kernel});
}

Tensor Graph::scale_shift(Tensor x, std::vector<float> scales, std::vector<float> shifts) {
  return in_place(x, {}, [=](Tensor y, int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      float* row = frame(y, t);
      for (int64_t c = 0; c < y->ne[0]; ++c) row[c] = row[c] * scales[c] + shifts[c];
    }
  });
}

Tensor Graph::bias_relu(Tensor x, Tensor bias) {
  return in_place(x, {bias}, [=](Tensor y, int64_t begin, int64_t end) {
    const float* b = frame(bias, 0);
    for (int64_t t = begin; t < end; ++t) {
      float* row = frame(y, t);
      // With this order of arguments std::max keeps a NaN, so that an overflow is seen.
      for (int64_t c = 0; c < y->ne[0]; ++c) row[c] = std::max(row[c] + b[c], 0.f);
    }
  });
}

Tensor Graph::tanh(Tensor x) {
  return in_place(x, {}, [](Tensor y, int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      float* row = frame(y, t);
      for (int64_t c = 0; c < y->ne[0]; ++c) {
        const float decay = exp_of_negative(-2 * std::fabs(row[c]));
        row[c] = std::copysign((1 - decay) / (1 + decay), row[c]);
      }
    }
  });
}

Tensor Graph::scale_add(Tensor x, Tensor channel_scales, Tensor residual) {
  return in_place(x, {channel_scales, residual}, [=](Tensor y, int64_t begin, int64_t end) {
    const float* scales = frame(channel_scales, 0);
    for (int64_t t = begin; t < end; ++t) {
      float* row = frame(y, t);
      const float* skipped = frame(residual, t);
      for (int64_t c = 0; c < y->ne[0]; ++c) row[c] = row[c] * scales[c] + skipped[c];
    }
  });
}

Tensor Graph::mean(Tensor x) { return slice(mean_and_std(x, {}), 0, x->ne[0]); }

Tensor Graph::mean_and_std(Tensor x, Deviation deviation) {
  const int64_t channels = x->ne[0], frames = x->ne[1];
  const auto kernel = [=](Tensor y, int64_t begin, int64_t end) {
    Moments moments(end - begin);
    moments.weight.assign(end - begin, static_cast<double>(frames));
    for (int64_t t = 0; t < frames; ++t) {
      const float* row = frame(x, t) + begin;
      for (int64_t c = 0; c < end - begin; ++c) {
        const double value = row[c];
        moments.sum[c] += value;
        moments.squares[c] += value * value;
      }
    }
    moments.write(frame(y, 0) + begin, frame(y, 0) + channels + begin, deviation);
  };
  return node(2 * channels, 1, {x}, {channels, kernel});
}

Tensor Graph::softmax_weighted_mean_and_std(Tensor x, Tensor logits, Deviation deviation) {
  const int64_t channels = x->ne[0], frames = x->ne[1];
  const auto kernel = [=](Tensor y, int64_t begin, int64_t end) {
    std::vector<float> peak(end - begin, -INFINITY);
    for (int64_t t = 0; t < frames; ++t) {
      const float* scores = frame(logits, t) + begin;
      for (int64_t c = 0; c < end - begin; ++c) peak[c] = std::max(peak[c], scores[c]);
    }
    Moments moments(end - begin);
    for (int64_t t = 0; t < frames; ++t) {
      const float *row = frame(x, t) + begin, *scores = frame(logits, t) + begin;
      for (int64_t c = 0; c < end - begin; ++c) {
        const double weight = exp_of_negative(scores[c] - peak[c]), value = row[c];
        moments.weight[c] += weight;
        moments.sum[c] += weight * value;
        moments.squares[c] += weight * value * value;
      }
    }
    moments.write(frame(y, 0) + begin, frame(y, 0) + channels + begin, deviation);
  };
  return node(2 * channels, 1, {x, logits}, {channels, kernel});
}

}  // namespace voxrecipe
