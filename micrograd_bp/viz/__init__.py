"""Pictures of backpropagation.

A graph becomes a `scene` of boxes and links (`collapse` folds a big one), `graph` writes the
scene as DOT, and `layout` has Graphviz turn DOT into SVG, PNG or PDF.
"""

from .digraph import draw_dot
from .graph import draw_graph

__all__ = ["draw_dot", "draw_graph"]
