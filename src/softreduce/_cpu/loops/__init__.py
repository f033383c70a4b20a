"""The ways to walk the data. Each runs any graph that fits it, and knows no operation by name."""
