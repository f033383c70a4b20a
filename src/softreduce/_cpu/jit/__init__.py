"""Writes LLVM IR, compiles it, and keeps the machine code."""
