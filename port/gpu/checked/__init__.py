"""A run's side of the self-check: what was found on this driver, and what follows from it.

Some drivers compute wrong products in silence, or crash. So a kernel's tile is used only once a child process,
`python -m port.selfcheck`, has compared it with NumPy. `choice` picks the runtime and kernel path when a device is
opened, and `Checker` answers for each tile when an op asks.
"""
