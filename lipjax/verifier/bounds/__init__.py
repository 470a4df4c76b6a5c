"""Bounds on a graph's outputs over boxes of inputs.

Each public function takes (graph, lower, upper), with a row for each box, and returns (lower, upper) as
[boxes, outputs]. The bounds hold for the graph in exact arithmetic and for any float32 run of it.
"""
