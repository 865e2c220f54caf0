#include "layouts.h"

#include "bounds.h"

namespace voxrecipe {
namespace {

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

const Settings kSpeechBrain = {16000, 400, 160, 400, 0, 8000, {}, "speechbrain", "speechbrain"};

Layout ours(const std::string& architecture) {
  Layout layout;
  layout.key_prefix = architecture + ".";
  const auto our_key = [&](const char* name) { return layout.key_prefix + name; };
  layout.name = "voxrecipe";
  layout.modules = kPyTorch;
  layout.markers = {{"general.architecture", "str", architecture}};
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

Layout ours_for_qwen() {
  Layout layout = ours("qwen3-tts-speaker-encoder");
  layout.markers.push_back({layout.key_prefix + "architecture", "str", "ecapa_tdnn"});
  return layout;
}

Layout ours_with_norms() {
  Layout layout = ours("ecapa-tdnn");
  layout.norm = ".norm";
  layout.usual = kSpeechBrain;
  for (const char* choice : {"architecture", "features"}) {
    layout.keys.push_back({choice, layout.key_prefix + choice, kRequired, "str"});
  }
  return layout;
}

Layout voice_detect_cpp() {
  Layout layout;
  layout.name = "voice-detect.cpp";
  layout.reserved = "blocks.";
  layout.modules = {"blocks.0.conv.conv",
                    "blocks.N.tdnn1.conv.conv",
                    "blocks.N.res2net_block.blocks.J.conv.conv",
                    "blocks.N.tdnn2.conv.conv",
                    "blocks.N.se_block.conv1.conv",
                    "blocks.N.se_block.conv2.conv",
                    "mfa.conv.conv",
                    "asp.tdnn.conv.conv",
                    "asp.conv.conv",
                    "fc.conv"};
  layout.norm = ".norm.norm";
  layout.pooled_norm = ".norm";
  const std::string fbank = "voicedetect.fbank.", ecapa = "voicedetect.ecapa.";
  layout.markers = {{"voicedetect.arch", "str", "ecapa_tdnn"},
                    {fbank + "window", "str", "povey", kOptional},
                    {fbank + "preemph", "f32", "0.97", kOptional},
                    {fbank + "use_energy", "bool", "false", kOptional},
                    {fbank + "cmn", "bool", "true", kOptional}};
  // Its n_blocks counts the first layer too, and its attention_channels is the pooled width.
  layout.keys = {{"embedding_dim", "voicedetect.embedding_dim"},
                 {"sample_rate", fbank + "sample_rate"},
                 {"n_mels", fbank + "n_mels", kRequired},
                 {"n_fft", fbank + "n_fft"},
                 {"win_size", fbank + "win_length"},
                 {"hop_size", fbank + "hop_length"},
                 {"fmin", fbank + "low_freq", kOptional, "f32"},
                 {"fmax", fbank + "high_freq", kOptional, "f32"},
                 {"channels", ecapa + "channels"},
                 {"se_channels", ecapa + "se_channels"},
                 {"res2net_scale", ecapa + "res2net_scale"}};
  layout.usual = {16000, 512, 160, 400, 20, 8000, {}, "speechbrain", "3d-speaker"};
  layout.doubt =
      "it states Kaldi's features in natural logarithms, but SpeechBrain's weights, which its "
      "converter takes, learnt on decibels, 4.34 times as large. Give the checkpoint to settle it";
  layout.flat_pointwise = true;
  return layout;
}

// SpeechBrain's language identifier. Its classifier is the rest of the model.
Layout crisp_asr_languages() {
  Layout layout;
  layout.name = "CrispASR";
  layout.prefix = layout.reserved = "emb.";
  layout.modules = kPyTorch;
  layout.modules[4] = "blocks.N.se_block.conv1.conv";
  layout.modules[5] = "blocks.N.se_block.conv2.conv";
  layout.modules[9] = "fc.conv";
  layout.norm = ".bn";
  layout.pooled_norm = ".norm";
  layout.keys = {{"n_mels", "ecapa.n_mels", kRequired},
                 {"n_fft", "ecapa.n_fft"},
                 {"channels", "ecapa.channels_0"},
                 {"mfa_channels", "ecapa.channels_mfa"},
                 {"attention_channels", "ecapa.attention_channels"},
                 {"embedding_dim", "ecapa.lin_neurons"},
                 {"n_blocks", "ecapa.n_se_res2net_blocks"},
                 {"res2net_scale", "ecapa.res2net_scale"}};
  layout.usual = kSpeechBrain;
  layout.flat_pointwise = true;
  layout.filter_bank = "mel_filterbank";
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
  const auto add_norm = [&](const std::string& role, const std::string& name) {
    if (!layout.norm) return;
    for (const char* part : kNormParts)
      layout.name_by_role[role + part] = layout.prefix + name + part;
  };
  for (const char* role : {"asp_bn", "fc_bn"}) add_norm(role, role + layout.pooled_norm);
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
        const std::string unit = numbered(role.substr(0, role.rfind('.')), n, j);
        add_norm(unit + ".norm", unit + layout.norm.value_or(""));
      }
    }
  }
  for (const auto& [role, name] : layout.name_by_role) layout.role_by_name[name] = role;
  return layout;
}

}  // namespace

const std::vector<Layout>& layouts() {
  static const std::vector<Layout> all = {
      indexed(ours_for_qwen()), indexed(ours_with_norms()),  indexed(llama_cpp()),
      indexed(spk_enc()),       indexed(crisp_asr()),        indexed(codec_cpp()),
      indexed(audio_cpp()),     indexed(voice_detect_cpp()), indexed(crisp_asr_languages())};
  return all;
}

bool is_role(const std::string& name) { return layouts()[1].name_by_role.count(name) > 0; }

}  // namespace voxrecipe
