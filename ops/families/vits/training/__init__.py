"""VITS's training step, on Coqui's modules and with Coqui's losses.

Coqui's own step reads some 300 values back from the device, and each read leaves a GPU idle.
"""
