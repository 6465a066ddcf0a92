"""Ports any PyTorch model in one call. `capture` makes a graph of it, and all the rest runs without torch."""
