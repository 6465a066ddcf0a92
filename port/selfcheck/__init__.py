"""The self-check's child process: compares the hot kernels with NumPy on one driver, and times a few tiles.

port/gpu/checked starts it, and acts on what it finds.
"""
