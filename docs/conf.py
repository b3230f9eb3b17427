"""Sphinx's settings for the manual as a site: make docs"""

import re

from pygments.lexers.special import TextLexer

project = "faceaudit"
extensions = ["myst_parser"]
myst_heading_anchors = 4
nitpicky = True
highlight_language = "none"
html_theme = "furo"
html_title = "faceaudit"
html_copy_source = False
# A browser will not fetch the excerpts for a site that is opened from disk.
html_show_search_summary = False
html_show_copyright = False


def add_sidebar(app, name, source):
    """Make the sidebar from the index's lists, so that the index stays plain Markdown."""
    if name == "index":
        # The changelog lies outside the manual, so the site offers it as a file.
        source[0] = source[0].replace("](../", "](path:../")
        for section in source[0].split("\n## ")[1:]:
            links = re.findall(r"^- \[(.*?)\]\((.*?)\.md\)", section, re.MULTILINE)
            pages = "".join(f"{title} <{page}>\n" for title, page in links)
            caption = section.splitlines()[0]
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}```\n"


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", add_sidebar)
