"""Launches kernels: their arguments, their memory and their threads."""
