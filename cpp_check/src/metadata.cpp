#include "metadata.h"

#include <algorithm>
#include <cmath>

#include "bounds.h"
#include "mel.h"

namespace voxrecipe {
namespace {

int64_t limit_of(const std::string& setting) {
  if (setting == "sample_rate") return bounds::kSampleRate;
  if (setting == "n_fft" || setting == "hop_size" || setting == "win_size") return bounds::kFftSize;
  if (setting == "n_mels") return bounds::kMels;
  if (setting == "n_blocks") return bounds::kBlocks;
  return setting == "res2net_scale" ? bounds::kRes2NetScale : bounds::kWidth;
}

class KeyReader {
 public:
  KeyReader(const GgufFile& file, Findings& findings) : file_(file), findings_(findings) {}

  bool expect(const Layout::Marker& marker, const char* advice = "") {
    if (!readable(marker.name, marker.type, marker.required, advice)) return false;
    const std::string value = marker.type == "str"       ? *file_.text(marker.name)
                              : marker.type == "f32"     ? cat(*file_.f32(marker.name))
                              : *file_.flag(marker.name) ? "true"
                                                         : "false";
    if (value != marker.value) {
      findings_.fail("metadata.value", marker.name, "\"", escaped(value), "\", expected \"",
                     marker.value, "\"", advice);
    }
    return value == marker.value;
  }

  // The first of the `known` values where unusable.
  std::string choice(const Layout::Key& key, const std::vector<std::string>& known) {
    if (!readable(key.name, key.type, key.required)) return known.front();
    const std::string value = *file_.text(key.name);
    if (std::count(known.begin(), known.end(), value)) return value;
    std::string expected;
    for (const std::string& each : known) expected += (expected.empty() ? "" : ", ") + each;
    findings_.fail("metadata.value", key.name, "\"", escaped(value), "\", expected one of ",
                   expected);
    return known.front();
  }

  // 0 where unusable.
  int64_t size(const Layout::Key& key) {
    if (!readable(key.name, key.type, key.required)) return 0;
    const int64_t value = *file_.u32(key.name), most = limit_of(key.setting);
    if (value >= 1 && value <= most) return value;
    findings_.fail("metadata.value", key.name, value, ", expected 1 to ", most);
    return 0;
  }

  // NaN where unusable, so that no comparison with it holds.
  float hertz(const Layout::Key& key) {
    if (!readable(key.name, key.type, key.required)) return NAN;
    const float value = key.type == "f32" ? *file_.f32(key.name) : *file_.u32(key.name);
    if (std::isfinite(value) && value >= 0) return value;
    findings_.fail("metadata.value", key.name, value, ", expected a frequency of 0 Hz or more");
    return NAN;
  }

  bool readable(const std::string& name, const std::string& expected, bool required,
                const char* advice = "") {
    const std::string type = file_.type_of(name);
    if (type.empty() && required) {
      findings_.fail("metadata.missing", name, "absent; readers need it, as ", expected, advice);
    } else if (!type.empty() && type != expected) {
      findings_.fail("metadata.type", name, type, ", expected ", expected,
                     ". ggml aborts when a key is read as another type");
    }
    return type == expected;
  }

 private:
  const GgufFile& file_;
  Findings& findings_;
};

bool has_encoders_tensors(const GgufFile& file, const Weights& weights) {
  return weights.layout().is_ours()
             ? file.has_key_under(weights.layout().key_prefix) || weights.tensor("mfa.conv.weight")
             : weights.tensor("asp.tdnn.conv.weight") != nullptr;
}

bool check_markers(const GgufFile& file, const Weights& weights, KeyReader& reader) {
  const Layout& layout = weights.layout();
  const bool evident = has_encoders_tensors(file, weights);
  for (const Layout::Marker& marker : layout.markers) {
    if (evident || &marker != &layout.markers.front()) {
      reader.expect(marker);
    } else if (!reader.expect(
                   marker,
                   ", and the tensors are those of no speaker encoder in a known layout. "
                   "Only Qwen3-TTS's Base models have one, which llama.cpp keeps in "
                   "the mmproj file")) {
      return false;
    }
  }
  return true;
}

void read_keys(const GgufFile& file, const Layout& layout, KeyReader& reader, Metadata& metadata) {
  Settings& settings = metadata.settings;
  settings = layout.usual;
  for (const Layout::Key& key : layout.keys) {
    const bool present = !file.type_of(key.name).empty();
    if (!present && !key.required) continue;
    metadata.keys.emplace(key.setting, key.name);
    if (key.type == "arr") {
      if (!present) reader.readable(key.name, "arr[u32]", key.required);
    } else if (key.setting == "architecture") {
      settings.architecture = reader.choice(key, {"speechbrain", "wespeaker"});
    } else if (key.setting == "features") {
      settings.features =
          reader.choice(key, {"speechbrain", "wespeaker", "3d-speaker", "sherpa-onnx"});
    } else if (key.setting == "fmin" || key.setting == "fmax") {
      (key.setting == "fmin" ? settings.fmin : settings.fmax) = reader.hertz(key);
    } else if (const int64_t size = reader.size(key)) {
      metadata.stated.insert({key.setting, {key.name, size}});
    }
  }
}

// A setting that no tensor bears out.
int64_t settle(const Metadata& metadata, const char* setting, int64_t usual, Findings& findings) {
  if (!metadata.keys.count(setting)) return usual;
  const auto [first, end] = metadata.stated.equal_range(setting);
  if (first == end) return 0;
  for (auto other = std::next(first); other != end; ++other) {
    if (other->second.value == first->second.value) continue;
    findings.fail("metadata.conflict", other->second.key, other->second.value, ", but ",
                  first->second.key, " is ", first->second.value, ". Ports read one or the other");
  }
  return first->second.value;
}

bool has_small_factors(int64_t number) {
  for (int64_t factor = 2; factor <= bounds::kFftFactor; ++factor) {
    while (number % factor == 0) number /= factor;
  }
  return number == 1;
}

void check_agreement(const Metadata& metadata, const Layout& layout, Findings& findings) {
  const Settings& s = metadata.settings;
  const auto key = [&](const char* setting) { return metadata.subject(layout, setting); };
  if (s.n_fft && !has_small_factors(s.n_fft)) {
    findings.fail("metadata.value", key("n_fft"), s.n_fft,
                  " has a prime factor above the limit of ", bounds::kFftFactor);
  }
  if (s.sample_rate && s.fmax > s.sample_rate / 2.0) {
    const bool stated = metadata.keys.count("fmax");
    findings.fail("metadata.conflict", key(stated ? "fmax" : "sample_rate"),
                  stated ? "" : "the readers' fmax of ", s.fmax,
                  " Hz is above the Nyquist frequency, ", s.sample_rate / 2.0,
                  " Hz at sample_rate ", s.sample_rate);
  }
  if (s.fmin >= s.fmax) {
    findings.fail("metadata.conflict", key(s.fmax > 0 ? "fmin" : "fmax"), "fmin, ", s.fmin,
                  " Hz, is not below fmax, ", s.fmax, " Hz");
  }
  if (s.n_fft && s.win_size > s.n_fft) {
    findings.fail("metadata.conflict", key("win_size"), s.win_size, " is above n_fft, ", s.n_fft);
  }
  if (s.n_fft && s.hop_size > s.n_fft) {
    findings.fail("metadata.conflict", key("hop_size"), s.hop_size, " is above n_fft, ", s.n_fft,
                  ", so audio would be skipped");
  }
}

// Our optional keys that describe how the tensors are stored.
void check_storage_keys(const GgufFile& file, const std::string& prefix, KeyReader& reader,
                        Findings& findings) {
  const auto first_where = [&](auto test) -> const ggml_tensor* {
    const auto found = std::find_if(file.tensors().begin(), file.tensors().end(), test);
    return found == file.tensors().end() ? nullptr : *found;
  };
  const std::string layout = prefix + "quantized_layout";
  if (!file.type_of(layout).empty()) {
    reader.expect({layout, "str", "out,in*kernel"});
  } else if (first_where([](auto* tensor) { return ggml_is_quantized(tensor->type); })) {
    findings.warn("metadata.missing", layout,
                  "absent, so quantised kernels are taken to keep PyTorch's memory order");
  }
  const ggml_tensor* narrow = first_where([](auto* t) { return t->type != GGML_TYPE_F32; });
  if (narrow && file.u32("general.file_type") == uint32_t{GGML_FTYPE_ALL_F32}) {
    findings.warn("metadata.conflict", "general.file_type", "says all f32, but ",
                  escaped(narrow->name), " is ", ggml_type_name(narrow->type));
  }
}

}  // namespace

std::string Metadata::subject(const Layout& layout, const std::string& setting) const {
  if (const auto found = keys.find(setting); found != keys.end()) return found->second;
  for (const Layout::Key& key : layout.keys) {
    if (key.setting == setting) return key.name;
  }
  return setting;
}

bool holds_encoder(const GgufFile& file, const Weights& weights) {
  Findings unreported;
  KeyReader reader(file, unreported);
  return check_markers(file, weights, reader);
}

std::optional<Metadata> read_metadata(const GgufFile& file, const Weights& weights,
                                      Findings& findings) {
  const Layout& layout = weights.layout();
  KeyReader reader(file, findings);
  if (!check_markers(file, weights, reader)) return {};

  Metadata metadata;
  read_keys(file, layout, reader, metadata);
  Settings& settings = metadata.settings;
  settings.sample_rate = settle(metadata, "sample_rate", settings.sample_rate, findings);
  settings.n_fft = settle(metadata, "n_fft", settings.n_fft, findings);
  settings.hop_size = settle(metadata, "hop_size", settings.hop_size, findings);
  settings.win_size = settle(metadata, "win_size", settings.win_size, findings);
  // Kaldi's word for the Nyquist frequency.
  if (is_kaldi(settings) && settings.fmax == 0) settings.fmax = settings.sample_rate / 2.f;
  for (const char* setting :
       {"sample_rate", "n_fft", "hop_size", "win_size", "fmin", "fmax", "dilations"}) {
    if (!metadata.keys.count(setting)) metadata.assumed.push_back(setting);
  }

  check_agreement(metadata, layout, findings);
  if (layout.is_ours()) check_storage_keys(file, layout.key_prefix, reader, findings);
  return metadata;
}

std::optional<std::vector<int64_t>> read_per_layer(const GgufFile& file, const Metadata& metadata,
                                                   const std::string& setting, int64_t blocks,
                                                   int64_t most, Findings& findings) {
  const auto key = metadata.keys.find(setting);
  if (key == metadata.keys.end()) return {};
  const std::string &name = key->second, type = file.type_of(name);
  if (type.empty()) return {};
  const auto stated = type == "arr[i64]" ? std::nullopt : file.integers(name);
  const auto out_of_range = [&](int64_t value) { return value < 1 || value > most; };
  if (!stated) {
    findings.fail("metadata.type", name, type, ", expected arr[u32] or arr[i32]");
  } else if (static_cast<int64_t>(stated->size()) != blocks + 2) {
    findings.fail("metadata.shape", name, "has ", stated->size(), " values, expected ", blocks + 2,
                  ": for blocks.0, each of ", blocks, " later blocks, and mfa");
  } else if (std::any_of(stated->begin(), stated->end(), out_of_range)) {
    findings.fail("metadata.value", name, listed(*stated), ", expected values from 1 to ", most);
  } else {
    return stated;
  }
  return {};
}

}  // namespace voxrecipe
