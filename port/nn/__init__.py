"""Layers that any model uses, and the loader of their weights."""
