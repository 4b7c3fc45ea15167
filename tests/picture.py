"""Draws docs/session.svg from a session in the real REPL. The model's replies are scripted; all else is real."""

import io
import re
import tempfile
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text
from terminal import Terminal

from deile.testing import ModelServer, Say, Workspace, call

FILES = {
    "bill.py": "def split(cents, people):\n    return [cents // people] * people\n",
    "test_bill.py": "from bill import split\n\n\ndef test_sum():\n    assert sum(split(1000, 3)) == 1000\n",
}
PATCH = {
    "find": "    return [cents // people] * people",
    "replace": "    share, left = divmod(cents, people)\n    return [share + (n < left) for n in range(people)]",
}
ANSWER = """\
`split` threw away the remainder. Now the **first few** people pay a cent more:

```python
split(1000, 3)  # [334, 333, 333]
```

The test passes."""


def session(root):
    with ModelServer() as server:
        workspace = Workspace(root, server)
        workspace.project = workspace.home / "bills"
        workspace.project.mkdir()
        workspace.commit(FILES)
        server.script(
            Say("", [call("find_in_files", query="def split"), call("read_file", file_path="bill.py")]),
            Say(
                "", [call("edit_file", file_path="bill.py", patches=[PATCH]), call("bash_execute", command="pytest -q")]
            ),
            Say(ANSWER),
        )
        terminal = Terminal(workspace)
        terminal.idle()
        terminal.type("Splitting a bill three ways loses a cent. Fix it.")
        terminal.until("why not:")
        terminal.type("y")
        terminal.until("The test passes.")
        rows = terminal.idle().count("\n") + 1
        terminal.close()
        assert "1 passed" in server.requests[-1].results[-1]
        return terminal.lines[:rows]


def style(cell):
    return Style(color={"default": None, "brown": "yellow"}.get(cell.fg, cell.fg), bold=cell.bold)


if __name__ == "__main__":
    console = Console(record=True, width=80, file=io.StringIO())
    with tempfile.TemporaryDirectory() as folder:
        for line in session(Path(folder)):
            console.print(Text.assemble(*(("".join(c.data for c in run), key) for key, run in groupby(line, style))))
    svg = console.export_svg(title="deile", theme=MONOKAI, unique_id="session")
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # It would fetch a font from elsewhere.
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    (Path(__file__).parent.parent / "docs/session.svg").write_text(svg, "utf-8")
