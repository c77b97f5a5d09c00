"""Settings of the Sphinx site. The pages are Markdown, so that they also read in the repository."""

import pyg_magna

project = "pyg_magna"
release = pyg_magna.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
exclude_patterns = ["_build"]
html_theme = "sphinx_rtd_theme"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = True
