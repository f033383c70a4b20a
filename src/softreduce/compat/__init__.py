"""Stand-ins for the functions and layers of other libraries."""
