"""Tuning a voice that came from an ONNX file, which has lost the layers that only training runs.

Trained in the usual way, with those layers new, it forgets how to speak within a hundred steps.
So a new posterior encoder first learns from the voice's own speech. Then two losses take the place
of the discriminator, which would need thousands of steps to be of use. Last, the weights move back
towards the base's, which wins back most of the words and quality for a little of the likeness.
"""
