"""Sphinx configuration. Build with `sphinx-build -W docs docs/_build`."""

from importlib import metadata

project = "sklearn_estop"
copyright = "the sklearn_estop developers"
release = metadata.version("sklearn-estop")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme_options = {"page_width": "1100px"}
