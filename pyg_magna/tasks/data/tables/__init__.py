"""From a node table and an edge table to a graph."""
