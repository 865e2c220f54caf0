#include <ggml-cpu.h>

#include "voxrecipe.h"

namespace voxrecipe {

BuildInfo build_info() {
  BuildInfo info{ggml_version(), {}};
  const ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
  const auto features = reinterpret_cast<ggml_backend_get_features_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_get_features"));
  for (const ggml_backend_feature* feature = features(cpu); feature->name; ++feature) {
    info.cpu_features.push_back(feature->name);
  }
  return info;
}

}  // namespace voxrecipe
