// Runs the model on ggml, and judges what comes out.
#pragma once

#include "network.h"
#include "origin.h"

namespace voxrecipe {

struct Trial {
  const Probe& probe;
  Run how;
};

// Compares each layer with PyTorch's, and reports the first that diverges.
//
// How far rounding moves the output differs a hundredfold between models, so no one tolerance can
// tell it from a fault. Trials in f32, on the very weights that PyTorch had, do: they must agree
// closely in any model. The other trials measure what an app will get, and those errors come back.
std::vector<LayerError> check_parity(Network& network, const std::vector<Trial>& trials,
                                     const Causes& causes, Findings& findings);

// With nothing to compare with, all that can be asked is that no layer overflows.
void check_finite_output(Network& network, Findings& findings);

}  // namespace voxrecipe
