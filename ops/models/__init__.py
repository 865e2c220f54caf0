"""The ECAPA-TDNN speaker encoder, its mel front end, and checkpoints.

`config` and `checkpoint` are light enough for an op's declaration. The rest imports torch.
"""
