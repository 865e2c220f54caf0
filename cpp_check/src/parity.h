// Runs the model on ggml, and judges what comes out.
#pragma once

#include "network.h"
#include "origin.h"

namespace voxrecipe {

struct Trial {
  const Probe& probe;
  Run how;
};

// Compares each layer with the probes', which came from `standard`, and reports the first that
// diverges.
//
// How far rounding moves the output differs a hundredfold between models, so no one tolerance can
// tell it from a fault. Trials in f32, on the very weights that PyTorch had, do: they must agree
// closely in any model. The other trials measure what an app will get, and those errors come back.
std::vector<LayerError> check_parity(Network& network, const std::vector<Trial>& trials,
                                     const char* standard, const Causes& causes,
                                     Findings& findings);

// Without PyTorch, what the checkpoint's weights give in f32 on this library's own graph.
Probe probe_in_f32(Network& network, const Layers& weights);

// With nothing to compare with, all that can be asked is that no layer overflows.
void check_finite_output(Network& network, Findings& findings);

}  // namespace voxrecipe
