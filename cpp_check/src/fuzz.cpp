// The libFuzzer target. scripts/fuzz.sh builds and runs it.
#include <cstdlib>

#include "voxrecipe.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const voxrecipe::Checked checked = voxrecipe::check_buffer(data, size);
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
