"""What loads a model: devices, the hub, weights files and the settings of torch."""
