"""The recipe for the built-in checkpoint: a rendered world, and a small model that learns it (docs/builtin.md)."""
