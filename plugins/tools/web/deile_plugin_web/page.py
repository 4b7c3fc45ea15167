"""A web page as plain text."""

import re
from html.parser import HTMLParser

_UNSEEN = {"script", "style", "svg", "template"}
_OPENERS = {
    **dict.fromkeys(("br", "div", "dt", "dd", "tr", "section", "article", "nav", "header", "footer"), "\n"),
    **dict.fromkeys(("p", "pre", "table", "blockquote", "ul", "ol", "title"), "\n\n"),
    **{f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)},
    **dict.fromkeys(("td", "th"), " | "),
    "li": "\n- ",
}


def as_text(html: str) -> str:
    """Headings, lists, code and the targets of links are kept."""
    reader = _Reader()
    reader.feed(html)
    reader.close()
    lines = "\n".join(line.rstrip() for line in "".join(reader.pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", lines).strip()


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces = ["\n"]
        self._hiding = self._link = ""
        self._verbatim = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._hiding or tag in _UNSEEN:
            self._hiding = self._hiding or tag
        elif tag == "a":
            self._link = dict(attrs).get("href") or ""
        elif tag in _OPENERS:
            self.pieces.append(_OPENERS[tag])
            self._verbatim |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        if self._hiding:
            self._hiding = "" if tag == self._hiding else self._hiding
        elif tag == "a" and self._link and not self._link.startswith(("#", "javascript:", "data:")):
            self.pieces.append(f" <{self._link}>")
        elif _OPENERS.get(tag, "").startswith("\n\n"):
            self.pieces.append("\n\n")
            self._verbatim &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if not self._verbatim:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.pieces[-1][-1].isspace() else data
        if data and not self._hiding:
            self.pieces.append(data)
