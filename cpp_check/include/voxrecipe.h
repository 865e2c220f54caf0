// Check any GGUF file against the checkpoint that it was converted from. Check and run the
// ECAPA-TDNN speaker encoder of Qwen3-TTS, SpeechBrain or WeSpeaker: by itself, or in a port's
// file.
//
//   voxrecipe::Checked model = voxrecipe::check_file("encoder.gguf");
//   if (!model.encoder) return complain(voxrecipe::to_text(model.report));
//   auto voice = model.encoder->embed(pcm.data(), pcm.size(), /*threads=*/4);
//
// Whatever is wrong with a file or with the audio comes back as a value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace voxrecipe {

// ---- What a check finds

enum class Status { pass, warn, fail };

struct Check {
  std::string id;  // Stable across releases, such as "tensor.shape".
  Status status;
  std::string subject;  // A tensor, key or layer. Empty for the file as a whole.
  std::string message;  // Text from the file appears escaped, as printable ASCII.
};

// The relative L2 distance from PyTorch's output of a layer, on the probe where it is largest.
struct LayerError {
  std::string layer;
  double error;
  double tolerance;
};

// The relative L2 distance of a tensor from its source in the checkpoint.
struct TensorError {
  std::string tensor, source, type;
  double error;      // Infinite where the sizes differ, or a value is not finite.
  double tolerance;  // What the type's rounding explains. Each row is held to it too.
  bool proved;
};

// How many of a file's tensors the checkpoint accounts for, and the reverse.
struct Coverage {
  size_t proved = 0, wrong = 0, unexplained = 0;
  size_t missing = 0;                     // The checkpoint's, in none of the model's files.
  std::vector<std::string> absent_parts;  // Such as "talker". Their tensors count as missing.
};

// What the file's numbers were compared with.
enum class Evidence { none, stored_probe, checkpoint };

struct Report {
  bool ok = false;
  Evidence evidence = Evidence::none;
  std::vector<Check> checks;
  std::vector<LayerError> layers;
  // "voxrecipe", "llama.cpp", "spk_enc", "CrispASR", "codec.cpp", "audio.cpp" or
  // "voice-detect.cpp". Empty if the file shows no encoder.
  std::string layout = {};
  std::optional<Coverage> coverage = {};  // With a checkpoint.
  std::vector<TensorError> tensors = {};  // From the largest error down.
};

const char* to_string(Status status);
const char* to_string(Evidence evidence);

// One line for each warning and failure, then one that says how far the check went.
std::string to_text(const Report& report);

// ---- What a file can be compared with

// All that shapes the computation and cannot be read off the tensors.
struct Settings {
  int64_t sample_rate = 0, n_fft = 0, hop_size = 0, win_size = 0;
  float fmin = 0, fmax = 0;
  std::vector<int64_t> dilations;          // Of blocks.0, each later block, and mfa.
  std::string architecture = "qwen3-tts";  // Or "speechbrain" or "wespeaker".
  std::string features = "qwen3-tts";      // Or one of those, "3d-speaker" or "sherpa-onnx".
};

struct Array {
  std::vector<int64_t> shape;  // In PyTorch's order, and row-major.
  std::vector<float> values;
};

// Outputs by layer: "mel", "blocks.0", "blocks.1", ..., "mfa", "asp" and "embedding".
using Layers = std::map<std::string, Array>;

struct Probe {
  std::string name;
  std::vector<float> audio;
  Layers layers;
};

// A checkpoint, and what PyTorch computes from it.
struct Reference {
  Settings settings;
  std::map<std::string, Array> tensors;
  std::string sha256;
  std::vector<Probe> probes;
};

struct Options {
  bool strict = false;                   // Warnings fail.
  std::optional<double> max_error;       // A budget for the embedding's relative L2 error.
  const Reference* reference = nullptr;  // Without one, the probe stored in the file serves.
  bool encoder_only = false;             // Leaves the other tensors of a port's file unread.
  std::string checkpoint = {};           // A safetensors file, its index or its folder.
  bool complete = false;                 // A tensor of either side that has no counterpart fails.
};

// ---- Running the model

template <class T>
struct Result {
  T value;
  std::string error;  // Empty on success.
  explicit operator bool() const { return error.empty(); }
};

class Network;

// Takes mono PCM in [-1, 1] at sample_rate(). Copies share the weights and the working memory, so
// calls from several threads are safe, and take turns.
class Encoder {
 public:
  explicit Encoder(std::shared_ptr<Network> network);

  int64_t sample_rate() const;
  int64_t embedding_dim() const;
  size_t min_samples() const;
  size_t max_samples() const;

  Result<std::vector<float>> embed(const float* pcm, size_t samples, int threads = 1) const;

  // Every layer's output as [channels, frames], to compare another port with.
  Result<Layers> trace(const float* pcm, size_t samples, int threads = 1) const;

  // The same with the weights widened to f32, so that no activation is rounded.
  Result<Layers> trace_in_f32(const float* pcm, size_t samples, int threads = 1) const;

 private:
  std::shared_ptr<Network> network_;
};

struct Checked {
  Report report;
  std::optional<Encoder> encoder;  // Present if report.ok, and the file holds one.
};

// A large file is mapped, and must not shrink during the call. The encoder keeps no hold on it.
Checked check_file(const std::string& path, const Options& options = {});

// Files that make up one model, such as a talker and its mmproj file. A report for each.
std::vector<Report> check_files(const std::vector<std::string>& paths, const Options& options = {});

// The encoder's tensors are copied, so the bytes may be freed on return.
Checked check_buffer(const void* data, size_t size, const Options& options = {});

struct BuildInfo {
  std::string ggml_version;
  std::vector<std::string> cpu_features;  // Those that ggml was compiled to use.
};

BuildInfo build_info();

}  // namespace voxrecipe
