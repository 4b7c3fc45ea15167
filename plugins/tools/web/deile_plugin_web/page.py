"""Converts a web page to Markdown."""

import re
import warnings

from bs4 import BeautifulSoup, UnusualUsageWarning
from markdownify import ATX, MarkdownConverter

_INVISIBLE_TAGS = ["script", "style", "svg", "template"]
_USELESS_LINK = re.compile(r"^(#|javascript:|data:)")


def to_markdown(html: str) -> str:
    """Keep headings, lists, tables, code and link targets. Drop scripts, styles and images."""
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(html, "html.parser")
    for tag in page.find_all(_INVISIBLE_TAGS):
        tag.extract()
    for link in page.find_all("a", href=_USELESS_LINK):
        del link["href"]
    converter = MarkdownConverter(
        heading_style=ATX,
        bullets="-",
        strip=["img"],
        escape_asterisks=False,
        escape_underscores=False,
        wrap=True,
        wrap_width=None,  # Joins the lines of a paragraph.
    )
    try:
        return converter.convert_soup(page).strip()
    except (RecursionError, ValueError):  # Tags that are nested too deeply, or a malformed attribute.
        return page.get_text(" ", strip=True)
