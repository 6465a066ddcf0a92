"""The model in plain PyTorch: the source of golden tensors, and the check on every shortcut of the port."""
