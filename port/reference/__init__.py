"""The toolkit's PyTorch side: the recorder, other arithmetics, shared layers and baselines."""
