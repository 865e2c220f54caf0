#include "compare/size_keys.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

namespace voxrecipe {
namespace {

struct Setting {
  const char* in_config;
  std::vector<const char*> keys;  // llama.cpp's spelling, then other ports'.
};

const Setting kSettings[] = {
    {"num_hidden_layers", {"block_count", "n_layers"}},
    {"hidden_size", {"embedding_length", "d_model"}},
    {"intermediate_size", {"feed_forward_length", "ff_dim"}},
    {"num_attention_heads", {"attention.head_count", "n_heads"}},
    {"num_key_value_heads", {"attention.head_count_kv", "n_kv_heads"}},
    {"head_dim", {"attention.key_length", "head_dim"}},
    {"rope_theta", {"rope.freq_base", "rope_theta"}},
    {"rms_norm_eps",
     {"attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon", "rms_norm_eps"}}};

class KeyComparison {
 public:
  KeyComparison(const GgufFile& file, Findings& findings) : file_(file), findings_(findings) {}

  // With `is_llama_cpp`, what its loader makes of an absent key counts too.
  void compare_all(const std::string& prefix, const Json& config, bool is_llama_cpp) {
    for (const Setting& setting : kSettings) {
      const std::string name = setting.in_config;
      const auto wanted =
          config[name].number ? config[name].number : config["rope_parameters"][name].number;
      if (!wanted) continue;
      for (const char* key : setting.keys) compare(prefix + key, *wanted, name);
      const std::string key = prefix + setting.keys.front();
      if (!is_llama_cpp || !file_.type_of(key).empty()) continue;
      if (const auto assumed = default_of(prefix, name); assumed != wanted) {
        findings_.fail(
            "checkpoint.settings", key, "absent, ", std::setprecision(8),
            assumed ? cat("so llama.cpp will use ", *assumed) : "which llama.cpp refuses",
            ". config.json has ", name, " ", *wanted);
      }
    }
  }

  void compare(const std::string& key, double wanted, const std::string& name) {
    const std::string type = file_.type_of(key);
    if (type.empty()) return;
    ++compared_;
    const auto found = number(key);
    if (found && std::fabs(*found - wanted) <= (type == "f32" ? 1e-6 * std::fabs(wanted) : 0))
      return;
    findings_.fail("checkpoint.settings", key, std::setprecision(7),
                   found ? cat(*found) : "a value of type " + type, ", but config.json has ", name,
                   " ", wanted);
  }

  // Converters take it from any of the three files, and a chat model's often disagree.
  void compare_end_token(const Checkpoint& checkpoint) {
    std::vector<int64_t> ids;
    for (const Json* config : {&checkpoint.config, &checkpoint.generation_config}) {
      const Json& end = (*config)["eos_token_id"];
      if (end.count()) ids.push_back(*end.count());
      for (const Json& id : end.items) ids.push_back(id.count().value_or(-1));
    }
    if (ids.empty() || !file_.has_key_under("tokenizer.ggml.")) return;
    ++compared_;
    const auto id = file_.u32(kEndToken);
    if (id && std::count(ids.begin(), ids.end(), *id)) return;
    const Json& token = checkpoint.tokenizer_config["eos_token"];
    const auto tokens = file_.texts("tokenizer.ggml.tokens").value_or(std::vector<std::string>());
    if (id && *id < tokens.size() && tokens[*id] == (token.text ? token : token["content"]).text)
      return;
    findings_.fail("checkpoint.settings", kEndToken, id ? cat(*id) : "absent",
                   ", but config.json has eos_token_id ", ids.front(),
                   ", so the model will not stop");
  }

  size_t compared() const { return compared_; }

  static constexpr char kEndToken[] = "tokenizer.ggml.eos_token_id";

 private:
  std::optional<double> number(const std::string& key) const {
    if (const auto whole = file_.u32(key)) return *whole;
    return file_.f32(key);
  }

  std::optional<double> default_of(const std::string& prefix, const std::string& name) const {
    const auto heads = number(prefix + "attention.head_count");
    const auto width = number(prefix + "embedding_length");
    if (name == "rope_theta") return 10000;
    if (name == "num_key_value_heads") return heads;
    if (name == "head_dim" && width && heads > 0) return std::floor(*width / *heads);
    return {};
  }

  const GgufFile& file_;
  Findings& findings_;
  size_t compared_ = 0;
};

}  // namespace

void compare_size_keys(const GgufFile& file, const Checkpoint& checkpoint, Findings& findings) {
  KeyComparison keys(file, findings);
  const std::string architecture = file.text("general.architecture").value_or("");
  if (architecture == "llama" || architecture == "qwen2" || architecture == "qwen3") {
    keys.compare_all(architecture + ".", checkpoint.config, /*is_llama_cpp=*/true);
    keys.compare_end_token(checkpoint);
    if (checkpoint.config.items.empty() && !findings.mentions("checkpoint.read")) {
      findings.warn("checkpoint.settings", "", "no config.json lies beside the checkpoint, so the ",
                    "layers, heads, rope base, epsilon and end token went unchecked");
    }
  }

  const Json& talker = checkpoint.config["talker_config"];
  // CrispASR's file has the same architecture as llama.cpp's talker, and keys of its own.
  const bool is_llama_cpp = architecture == "qwen3tts" && file.tensor("token_embd.weight");
  keys.compare_all("qwen3tts.", talker, is_llama_cpp);
  for (const char* prefix : {"qwen3-tts.", "qwen3-tts.talker.", "qwen3tts.talker."}) {
    keys.compare_all(prefix, talker, false);
  }
  for (const char* prefix : {"clip.gen.audio.", "qwen3-tts.code_pred.", "qwen3tts.code_pred."}) {
    keys.compare_all(prefix, talker["code_predictor_config"], false);
  }
  if (const auto end = talker["codec_eos_token_id"].number) {
    keys.compare("qwen3-tts.codec.eos_id", *end, "codec_eos_token_id");
    keys.compare("qwen3tts.talker.codec_eos_token_id", *end, "codec_eos_token_id");
    if (const auto text = talker["text_vocab_size"].number; text && is_llama_cpp) {
      if (file.type_of(keys.kEndToken).empty()) {
        findings.fail("checkpoint.settings", keys.kEndToken, "absent, so the talker will not stop");
      }
      keys.compare(keys.kEndToken, *text + *end, "text_vocab_size + codec_eos_token_id =");
    }
  }
  if (keys.compared() > 0) {
    findings.otherwise_pass("checkpoint.settings", keys.compared(), " keys agree with config.json");
  }
}

}  // namespace voxrecipe
