#include "metadata.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bounds.h"

namespace voxrecipe {
namespace {

constexpr char kArchitecture[] = "qwen3-tts-speaker-encoder";

class KeyReader {
 public:
  KeyReader(const GgufFile& file, Findings& findings) : file_(file), findings_(findings) {}

  bool expect_text(const std::string& name, std::string_view expected) {
    const auto value = file_.text(name);
    if (!value) {
      unreadable(name, "str");
    } else if (*value != expected) {
      findings_.fail("metadata.value", name, "\"", escaped(*value), "\", expected \"", expected,
                     "\"");
    }
    return value == expected;
  }

  int64_t size(const std::string& name, int64_t most) {
    const auto value = file_.u32(name);
    if (!value) {
      unreadable(name, "u32");
    } else if (*value < 1 || *value > most) {
      findings_.fail("metadata.value", name, *value, ", expected 1 to ", most);
    } else {
      return *value;
    }
    return 0;
  }

  // NaN where unusable, so that no comparison with it holds.
  float hertz(const std::string& name) {
    const auto value = file_.f32(name);
    if (!value) {
      unreadable(name, "f32");
    } else if (!std::isfinite(*value) || *value < 0) {
      findings_.fail("metadata.value", name, *value, ", expected a frequency of 0 Hz or more");
    } else {
      return *value;
    }
    return NAN;
  }

 private:
  void unreadable(const std::string& name, const char* expected) {
    if (const std::string type = file_.type_of(name); type.empty()) {
      findings_.fail("metadata.missing", name, "absent; readers need it, as ", expected);
    } else {
      findings_.fail("metadata.type", name, type, ", expected ", expected,
                     ". ggml aborts when a key is read as another type");
    }
  }

  const GgufFile& file_;
  Findings& findings_;
};

bool has_small_factors(int64_t number) {
  for (int64_t factor = 2; factor <= bounds::kFftFactor; ++factor) {
    while (number % factor == 0) number /= factor;
  }
  return number == 1;
}

void check_agreement(const Settings& s, Findings& findings) {
  if (s.n_fft && !has_small_factors(s.n_fft)) {
    findings.fail("metadata.value", key("n_fft"), s.n_fft,
                  " has a prime factor above the limit of ", bounds::kFftFactor);
  }
  if (s.sample_rate && s.fmax > s.sample_rate / 2.0) {
    findings.fail("metadata.conflict", key("fmax"), s.fmax, " Hz is above the Nyquist frequency, ",
                  s.sample_rate / 2.0, " Hz at sample_rate ", s.sample_rate);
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

// Optional keys that describe how the tensors are stored.
void check_storage_keys(const GgufFile& file, KeyReader& reader, Findings& findings) {
  const auto first_where = [&](auto test) -> const ggml_tensor* {
    const auto found = std::find_if(file.tensors().begin(), file.tensors().end(), test);
    return found == file.tensors().end() ? nullptr : *found;
  };
  const std::string layout = key("quantized_layout");
  if (!file.type_of(layout).empty()) {
    reader.expect_text(layout, "out,in*kernel");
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

std::string key(std::string_view name) { return cat(kArchitecture, ".", name); }

std::optional<Metadata> read_metadata(const GgufFile& file, Findings& findings) {
  KeyReader reader(file, findings);
  if (!reader.expect_text("general.architecture", kArchitecture) && !file.has_key_under(key("")) &&
      !file.tensor("mfa.conv.weight")) {
    return {};
  }
  reader.expect_text(key("architecture"), "ecapa_tdnn");

  Metadata metadata;
  metadata.n_mels = reader.size(key("n_mels"), bounds::kMels);
  metadata.channels = reader.size(key("channels"), bounds::kWidth);
  metadata.n_blocks = reader.size(key("n_blocks"), bounds::kBlocks);
  metadata.embedding_dim = reader.size(key("embedding_dim"), bounds::kWidth);

  Settings& settings = metadata.settings;
  settings.sample_rate = reader.size(key("sample_rate"), bounds::kSampleRate);
  settings.n_fft = reader.size(key("n_fft"), bounds::kFftSize);
  settings.hop_size = reader.size(key("hop_size"), bounds::kFftSize);
  settings.win_size = reader.size(key("win_size"), bounds::kFftSize);
  settings.fmin = reader.hertz(key("fmin"));
  settings.fmax = reader.hertz(key("fmax"));

  check_agreement(settings, findings);
  check_storage_keys(file, reader, findings);
  return metadata;
}

std::vector<int64_t> read_dilations(const GgufFile& file, int64_t blocks, Findings& findings) {
  std::vector<int64_t> usual(blocks + 2, 1);
  std::iota(usual.begin(), usual.end() - 1, 1);

  const std::string name = key("dilations"), type = file.type_of(name);
  if (type.empty()) return usual;
  const auto stated = file.integers(name);
  const auto out_of_range = [](int64_t value) { return value < 1 || value > bounds::kDilation; };
  if (!stated) {
    findings.fail("metadata.type", name, type, ", expected arr[u32] or arr[i32]");
  } else if (stated->size() != usual.size()) {
    findings.fail("metadata.shape", name, "has ", stated->size(), " values, expected ",
                  usual.size(), ": for blocks.0, each of ", blocks, " later blocks, and mfa");
  } else if (std::any_of(stated->begin(), stated->end(), out_of_range)) {
    findings.fail("metadata.value", name, listed(*stated), ", expected values from 1 to ",
                  bounds::kDilation);
  } else {
    return *stated;
  }
  return usual;
}

}  // namespace voxrecipe
