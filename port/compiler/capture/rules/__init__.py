"""How ATen's ops become nodes. A rule is torch code, so whatever in it is constant is folded.

An op without a rule is left to PyTorch's decompositions. To add one, declare it with `rule` or `rewrite`.
"""

from port.compiler.capture.rules import elementwise, indexing, linalg, norms, products, reductions, windows
from port.compiler.capture.rules.table import RULES

__all__ = ["RULES", "elementwise", "indexing", "linalg", "norms", "products", "reductions", "windows"]
