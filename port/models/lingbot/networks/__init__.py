"""The DiT on the GPU. Attributes keep upstream's names, so one path names a weight, a golden and a module."""
