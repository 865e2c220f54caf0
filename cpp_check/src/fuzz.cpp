// The libFuzzer target. scripts/fuzz.sh builds and runs it.
//
// An input is a GGUF file, and then, each after kSeparator, the files of a checkpoint.
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "voxrecipe.h"

namespace {

constexpr std::string_view kSeparator = "\n--file--\n";
constexpr const char* kNames[] = {"model.safetensors", "config.json",
                                  "speech_tokenizer/model.safetensors",
                                  "model.safetensors.index.json"};

std::string_view take_file(std::string_view& input) {
  const std::string_view file = input.substr(0, input.find(kSeparator));
  input.remove_prefix(std::min(input.size(), file.size() + kSeparator.size()));
  return file;
}

std::string write_checkpoint(std::string_view input) {
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / "fuzzed-checkpoint";
  std::filesystem::create_directories(folder / "speech_tokenizer");
  for (const char* name : kNames) {
    std::filesystem::remove(folder / name);
    const std::string_view file = take_file(input);
    if (!file.empty()) std::ofstream(folder / name, std::ios::binary) << file;
  }
  return folder.string();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view file = take_file(input);
  // A copy, so that ASan sees a read past its end.
  const std::vector<char> model(file.begin(), file.end());
  voxrecipe::Options options;
  if (!input.empty()) options.checkpoint = write_checkpoint(input);

  const voxrecipe::Checked checked = voxrecipe::check_buffer(model.data(), model.size(), options);
  const std::string text = voxrecipe::to_text(checked.report);
  for (const char c : text) {
    if (c != '\n' && (c < ' ' || c > '~')) std::abort();
  }
  const bool explained = text.find("FAIL ") != text.npos;
  if (!checked.report.ok && !explained) std::abort();
  if (checked.encoder) {
    const std::vector<float> pcm(checked.encoder->min_samples() + 1, 0.25f);
    checked.encoder->embed(pcm.data(), pcm.size());
  }
  return 0;
}
