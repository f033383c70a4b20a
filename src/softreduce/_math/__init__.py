"""The mathematics: one file for each family of operations, as programs over a line with their gradients."""
