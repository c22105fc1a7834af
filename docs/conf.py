"""Sphinx's settings. `uv run --group docs sphinx-build docs site` builds the manual."""

import importlib.metadata

project, release = "nearkin", importlib.metadata.version("nearkin")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "literal"  # The docstrings put names between single backticks, as Markdown does.
myst_heading_anchors = 3
autodoc_typehints = "none"  # The docstrings give the types in plainer words.
napoleon_custom_sections = [("Attributes", "params_style")]
smartquotes = False
napoleon_use_param = False
napoleon_use_rtype = False


def skip_others(app, what, name, member, is_skipped, options):
    """Leaves out what comes from scikit-learn, and the fields that a class's docstring lists."""
    is_ours = callable(member) and str(getattr(member, "__module__", "")).startswith("nearkin")
    return is_skipped or not is_ours or name.endswith("_request")


def hide_constructors(app, what, name, member, options, signature, returned):
    """Users get results from functions, and never make one."""
    return ("", returned) if hasattr(member, "to_frame") else None


def setup(app):
    app.connect("autodoc-process-signature", hide_constructors)
    app.connect("autodoc-skip-member", skip_others)
