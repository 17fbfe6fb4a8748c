"""The documentation site: the README, the manual, the notebooks and the docstrings.

`docs/build` runs Sphinx on the root of the clone, so that links work as they do on a code host.
"""

import logging
import re
import shutil
from pathlib import Path

import selbias

# The theme's highlighter would otherwise turn on every library's log.
logging.basicConfig(level=logging.WARNING)

project, release = "selbias", selbias.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/**.md", "docs/**.rst", "graphs/README.md", "notebooks/*"]
exclude_patterns = ["docs/_templates"]
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autosummary", "sphinx.ext.viewcode"]

nb_execution_mode = "off"
myst_heading_anchors = 4
# Mathematics as GitHub writes it, where a dollar beside a space or a digit is money.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_dmath_allow_space = myst_dmath_allow_digits = False

templates_path = [str(Path(__file__).with_name("_templates"))]
autosummary_ignore_module_all, autosummary_imported_members = False, True
# Names that differ only in case, such as Plan and plan, would share a file on some systems.
autosummary_filename_map = {"selbias.stories.Plan": "selbias.stories.Plan-class"}
autodoc_typehints = "none"
autodoc_member_order = "bysource"
add_module_names = False
toc_object_entries_show_parents = "hide"
default_role = "py:obj"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"selbias {release}"
html_show_copyright = html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["site.css"]


def add_contents(app, name, source):
    """List the pages in the README's order, and after them any that it does not link to."""
    if name != root_doc:
        return
    pages = re.findall(r"^\| \[.*?\]\((docs/[\w-]+)\.md\)", source[0], re.MULTILINE)
    pages += sorted(f"docs/{page.stem}" for page in app.srcdir.glob("docs/*.md"))
    sections = {
        "Manual": [*dict.fromkeys(pages), "graphs/README"],
        "Notebooks": ["notebooks/README", "notebooks/*"],
        "Reference": ["docs/reference/index"],
        "Project": [page.stem for page in app.srcdir.glob("*.md") if page.stem != root_doc],
    }
    for caption, entries in sections.items():
        options = [":hidden:", ":glob:", f":caption: {caption}"]
        source[0] += "\n".join(["\n```{toctree}", *options, *entries, "```\n"])


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
