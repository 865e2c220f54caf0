// Runs the model on ggml, and judges what comes out.
#pragma once

#include "network.h"
#include "origin.h"

namespace voxrecipe {

// Compares each layer with PyTorch's, and reports the first that diverges. Gives nothing if a
// probe cannot be run.
std::vector<LayerError> check_parity(Network& network, const std::vector<Probe>& probes,
                                     const Causes& causes, Findings& findings);

// With nothing to compare with, all that can be asked is that no layer overflows.
void check_finite_output(Network& network, Findings& findings);

}  // namespace voxrecipe
