"""Vectors: elementary functions, rows side by side, and the value of a graph's node."""
