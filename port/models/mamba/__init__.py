"""The Mamba-1 and Mamba-2 mixers."""
