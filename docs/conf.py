"""The manual's settings, for Sphinx."""

import boldkit

project, version = "boldkit", boldkit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_param = False  # arguments that belong together share a line
html_theme, html_title, html_show_copyright = "furo", "boldkit", False
add_module_names = False
