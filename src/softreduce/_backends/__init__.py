"""One backend for each kind of data. Each turns what users hold into operands, and hands programs to an engine."""
