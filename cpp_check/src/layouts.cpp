#include "layouts.h"

#include "bounds.h"

namespace voxrecipe {
namespace {

constexpr char kArchitecture[] = "qwen3-tts-speaker-encoder";
constexpr bool kRequired = true, kOptional = false;

constexpr std::array<const char*, 10> kPyTorch = {"blocks.0.conv",
                                                  "blocks.N.tdnn1.conv",
                                                  "blocks.N.res2net_block.blocks.J.conv",
                                                  "blocks.N.tdnn2.conv",
                                                  "blocks.N.se_block.conv1",
                                                  "blocks.N.se_block.conv2",
                                                  "mfa.conv",
                                                  "asp.tdnn.conv",
                                                  "asp.conv",
                                                  "fc"};

Layout ours() {
  Layout layout;
  layout.name = "voxrecipe";
  layout.modules = kPyTorch;
  layout.markers = {{"general.architecture", "str", kArchitecture},
                    {our_key("architecture"), "str", "ecapa_tdnn"}};
  for (const char* size : {"n_mels", "channels", "n_blocks", "embedding_dim", "sample_rate",
                           "n_fft", "hop_size", "win_size"}) {
    layout.keys.push_back({size, our_key(size), kRequired});
  }
  layout.keys.insert(layout.keys.end(), {{"fmin", our_key("fmin"), kRequired, "f32"},
                                         {"fmax", our_key("fmax"), kRequired, "f32"},
                                         {"res2net_scale", our_key("res2net_scale")},
                                         {"dilations", our_key("dilations"), kOptional, "arr"}});
  layout.narrow_bias = Layout::NarrowBias::unusual;
  layout.flat_kernels = true;
  return layout;
}

Layout llama_cpp() {
  Layout layout;
  layout.name = "llama.cpp";
  layout.modules = {"a.conv1d.0",       "a.blk.N.conv_pw1", "a.blk.N.res2.J", "a.blk.N.conv_pw2",
                    "a.blk.N.se_conv1", "a.blk.N.se_conv2", "a.conv_out",     "a.asp_tdnn",
                    "a.asp_attn",       "mm.a.fc"};
  layout.reserved = "a.blk.";
  layout.markers = {{"clip.audio.projector_type", "str", "qwen3tts_spkenc"},
                    {"clip.has_audio_encoder", "bool", "true"}};
  // clip.audio.embedding_length is a placeholder, and not the embedding's width.
  layout.keys = {{"embedding_dim", "clip.audio.projection_dim", kRequired},
                 {"n_mels", "clip.audio.num_mel_bins", kRequired},
                 {"n_blocks", "clip.audio.block_count", kRequired}};
  return layout;
}

// predict-woo's qwen3-tts.cpp, its forks, and qwentts.cpp.
Layout spk_enc() {
  Layout layout;
  layout.name = "spk_enc";
  layout.prefix = layout.reserved = "spk_enc.";
  layout.modules = {
      "conv0",          "blk.N.tdnn1", "blk.N.res2net.J", "blk.N.tdnn2", "blk.N.se.conv1",
      "blk.N.se.conv2", "mfa",         "asp.tdnn",        "asp.conv",    "fc"};
  layout.keys = {{"embedding_dim", "qwen3-tts.speaker_encoder.embedding_length"},
                 {"embedding_dim", "qwen3-tts.spk_enc.embedding_length"},
                 {"sample_rate", "qwen3-tts.speaker_encoder.sample_rate"},
                 {"sample_rate", "qwen3-tts.spk_enc.sample_rate"}};
  return layout;
}

Layout crisp_asr() {
  Layout layout;
  layout.name = "CrispASR";
  layout.prefix = layout.reserved = "speaker.";
  layout.modules = kPyTorch;
  layout.keys = {{"embedding_dim", "qwen3tts.speaker.enc_dim"},
                 {"sample_rate", "qwen3tts.speaker.sample_rate"}};
  return layout;
}

Layout codec_cpp() {
  Layout layout;
  layout.name = "codec.cpp";
  layout.prefix = layout.reserved = "speaker.qwen3_tts.";
  layout.modules = {"blocks.0.conv",
                    "blocks.N.tdnn1.conv",
                    "blocks.N.res2net.J.conv",
                    "blocks.N.tdnn2.conv",
                    "blocks.N.se.conv1",
                    "blocks.N.se.conv2",
                    "mfa.conv",
                    "asp.tdnn.conv",
                    "asp.conv",
                    "fc"};
  const std::string ecapa = "codec.speaker.ecapa.";
  layout.markers = {{"codec.speaker.encoder_arch", "str", "qwen3_tts_ecapa_tdnn"},
                    {ecapa + "center", "bool", "false", kOptional}};
  layout.keys = {{"sample_rate", "codec.speaker.ref_sample_rate"},
                 {"n_mels", ecapa + "mel_dim"},
                 {"embedding_dim", ecapa + "enc_dim"},
                 {"n_fft", ecapa + "n_fft"},
                 {"hop_size", ecapa + "hop_size"},
                 {"win_size", ecapa + "win_size"},
                 {"fmin", ecapa + "fmin"},
                 {"fmax", ecapa + "fmax"},
                 {"attention_channels", ecapa + "enc_attention_channels"},
                 {"res2net_scale", ecapa + "enc_res2net_scale"},
                 {"se_channels", ecapa + "enc_se_channels"},
                 {"widths", ecapa + "enc_channels", kRequired, "arr"},
                 {"kernel_sizes", ecapa + "enc_kernel_sizes", kRequired, "arr"},
                 {"dilations", ecapa + "enc_dilations", kRequired, "arr"}};
  layout.narrow_bias = Layout::NarrowBias::unusual;
  layout.filter_bank = layout.prefix + "mel_basis";
  layout.window = layout.prefix + "window";
  return layout;
}

Layout audio_cpp() {
  Layout layout;
  layout.name = "audio.cpp";
  layout.prefix = layout.reserved = "model_weights/speaker_encoder.";
  layout.modules = kPyTorch;
  layout.narrow_bias = Layout::NarrowBias::usual;
  layout.names_key = "audiocpp.tensor_names";
  layout.ranks_key = "audiocpp.tensor_ranks";
  layout.shapes_key = "audiocpp.tensor_shapes";
  return layout;
}

std::string numbered(std::string module, int64_t block, int64_t branch) {
  for (const auto& [letter, number] : {std::pair{'N', block}, {'J', branch}}) {
    const size_t at = module.find(letter);
    if (at != module.npos) module.replace(at, 1, std::to_string(number));
  }
  return module;
}

Layout indexed(Layout layout) {
  for (size_t m = 0; m < kPyTorch.size(); ++m) {
    const std::string role = kPyTorch[m];
    const int64_t blocks = role.find('N') == role.npos ? 1 : bounds::kBlocks;
    const int64_t branches = role.find('J') == role.npos ? 1 : bounds::kRes2NetScale - 1;
    for (int64_t n = 1; n <= blocks; ++n) {
      for (int64_t j = 0; j < branches; ++j) {
        for (const char* part : {".weight", ".bias"}) {
          layout.name_by_role[numbered(role, n, j) + part] =
              layout.prefix + numbered(layout.modules[m], n, j) + part;
        }
      }
    }
  }
  for (const auto& [role, name] : layout.name_by_role) layout.role_by_name[name] = role;
  return layout;
}

}  // namespace

const std::vector<Layout>& layouts() {
  static const std::vector<Layout> all = {indexed(ours()),      indexed(llama_cpp()),
                                          indexed(spk_enc()),   indexed(crisp_asr()),
                                          indexed(codec_cpp()), indexed(audio_cpp())};
  return all;
}

std::string our_key(const std::string& name) { return kArchitecture + ("." + name); }

}  // namespace voxrecipe
