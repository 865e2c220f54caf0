#include "record.h"

#include <algorithm>
#include <cmath>

#include "bounds.h"

namespace voxrecipe {
namespace {

constexpr uint32_t kVersion = 1;
constexpr char kVersionKey[] = "voxrecipe.format_version";
constexpr char kCrcKey[] = "voxrecipe.digest.crc32";
constexpr char kSourceKey[] = "voxrecipe.source.sha256";
constexpr char kRoundedPrefix[] = "voxrecipe.probe.rounded.";
constexpr char kSettingsKey[] = "voxrecipe.probe.settings";

// sample_rate, n_fft, hop_size, win_size, fmin and fmax, then the dilations.
std::optional<Settings> unpack_settings(const std::vector<float>& packed) {
  const auto plausible = [](float value) { return value >= 0 && value <= bounds::kSampleRate; };
  if (packed.size() < 6 || packed.size() > 8 + bounds::kBlocks ||
      !std::all_of(packed.begin(), packed.end(), plausible)) {
    return {};
  }
  const std::vector<int64_t> whole(packed.begin(), packed.end());
  return Settings{whole[0],
                  whole[1],
                  whole[2],
                  whole[3],
                  packed[4],
                  packed[5],
                  {whole.begin() + 6, whole.end()}};
}

}  // namespace

std::optional<Record> read_record(const GgufFile& file, const Architecture& model,
                                  Findings& findings) {
  if (!file.has_key_under("voxrecipe.")) return {};
  const auto version = file.u32(kVersionKey);
  if (version > kVersion) {
    findings.fail("record.version", kVersionKey, "format version ", *version,
                  " is newer than this voxrecipe reads (", kVersion, "). Upgrade voxrecipe");
    return {};
  }

  bool intact = true;
  const auto require = [&](bool sound, const std::string& name) {
    if (!sound) findings.fail("record.damaged", name, "absent or malformed. Export the file again");
    intact &= sound;
    return sound;
  };
  const auto numbers = [&](const std::string& name) {
    auto values = file.floats(name).value_or(std::vector<float>{});
    const auto finite = [](float value) { return std::isfinite(value); };
    require(!values.empty() && std::all_of(values.begin(), values.end(), finite), name);
    return values;
  };

  Record record;
  require(version == kVersion, kVersionKey);
  if (const auto source = file.text(kSourceKey); require(source.has_value(), kSourceKey)) {
    record.source_sha256 = *source;
  }
  const auto names = file.texts(kDigestNamesKey);
  const auto crcs = file.integers(kCrcKey);
  if (require(names && names->size() <= bounds::kTensors, kDigestNamesKey) &&
      require(crcs && crcs->size() == names->size(), kCrcKey)) {
    for (size_t i = 0; i < names->size(); ++i) record.crc32[(*names)[i]] = (*crcs)[i];
  }
  const auto settings = unpack_settings(file.floats(kSettingsKey).value_or(std::vector<float>{}));
  if (require(settings.has_value(), kSettingsKey)) record.settings = *settings;
  // The record has no word for these two. Were one wrong, the probe would show it.
  record.settings.architecture = model.settings.architecture;
  record.settings.features = model.settings.features;

  const std::vector<float> audio = numbers(kProbeAudioKey);
  const auto probe_under = [&](const std::string& prefix) {
    Probe probe{"the stored probe", audio, {}};
    for (const std::string& layer : model.layer_names())
      probe.layers[layer].values = numbers(prefix + layer);
    return probe;
  };
  record.probe = probe_under("voxrecipe.probe.layer.");
  if (file.has_key_under(kRoundedPrefix)) record.rounded = probe_under(kRoundedPrefix);
  if (!intact) return {};
  return record;
}

size_t sampled_position(size_t i, size_t stored, size_t size) {
  // A prime stride spreads the samples over channels and frames alike.
  return stored == size ? i : static_cast<size_t>(uint64_t{i} * 7919 % size);
}

}  // namespace voxrecipe
