"""Settings of Sphinx, which builds the manual and the reference."""

project = "softreduce"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
autodoc_typehints = "none"  # The annotations that users see are overloads, which would drown the signatures.
napoleon_use_ivar = True
myst_heading_anchors = 3
highlight_language = "none"
