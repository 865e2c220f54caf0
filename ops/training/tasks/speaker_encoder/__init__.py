"""Task `speaker-encoder`: an ECAPA-TDNN under an additive-margin softmax over the speakers."""
