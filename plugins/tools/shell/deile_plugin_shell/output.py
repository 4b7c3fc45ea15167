"""Makes a program's output safe to show to a model and on a terminal."""

import re
from pathlib import Path

# Colour and cursor sequences, titles and links, character sets.
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1f\ufffd]")
_DROPPED = re.compile(r"\n\[\.\.\. [\d,]+ bytes dropped \.\.\.\]\n")


def format_report(status: str, output: str, log: Path | None) -> str:
    """A tool result: the status line, the output, and where to find all of the output if it was truncated."""
    log_note = f"[The output, up to 50 MB, is in {log}]" if log else ""
    return "\n".join(filter(None, [status, clean_output(output), log_note]))


def clean_output(text: str) -> str:
    """Remove escape sequences and control characters. Output that looks binary is replaced by a notice."""
    plain = _ESCAPE.sub("", text)
    # Text can have a few of these characters too: accents in another encoding, or the separators of `find -print0`.
    if len(_NOT_TEXT.findall(plain)) > max(3, len(plain) // 4):
        notice = "[Binary output is not shown. Send it to a file, or through `od -c | head`.]"
        return notice + "".join(_DROPPED.findall(plain)[:1]).rstrip()
    return _CONTROL.sub("", re.sub(r"\r+\n?|\x00", "\n", plain)).rstrip()


def is_truncated(text: str) -> bool:
    return _DROPPED.search(text) is not None
