"""read_file."""

import asyncio
import os
from collections.abc import Iterator
from typing import BinaryIO

from pydantic import Field

from deile.api import Need, Read, Tool, ToolContext, ToolError
from deile_plugin_files.disk import Seen, explained, fingerprint, open_regular
from deile_plugin_files.lines import OUTPUT_BYTES, Redact, is_binary, lines


class ReadFile(Tool):
    """Read a text file, up to 40 KB a call. Each line follows its number and a tab, which are not in the file."""

    file_path: str
    start_line: int | None = Field(None, description="From 1")
    end_line: int | None = None
    column: int | None = Field(None, description="Byte of start_line to start at, to read on in a huge line")

    def needs(self, context: ToolContext) -> list[Need]:
        return [Read(context.path(self.file_path))]

    async def run(self, context: ToolContext) -> str:
        return await asyncio.to_thread(self._read, context)

    def _read(self, context: ToolContext) -> str:
        path = context.path(self.file_path)
        with explained(self.file_path), open_regular(path) as file:
            version, size = fingerprint(path), path.stat().st_size
            if is_binary(file.read(8192)):
                text = f"[{self.file_path} is a binary file of {size:,} bytes.]"
            else:
                text = "\n".join(self._rows(file, size, context.app.redact))
        context.state(Seen)[os.path.realpath(path)] = version
        return text or f"[{self.file_path} is empty.]"

    def _rows(self, file: BinaryIO, size: int, redact: Redact) -> Iterator[str]:
        first, start = max(self.start_line or 1, 1), max(self.column or 1, 1) - 1
        last = self.end_line if self.end_line and self.end_line > 0 else None
        if last and last < first:
            raise ToolError(f"end_line {last} comes before start_line {first}.")
        cut = f"[Cut: the file has {size:,} bytes. Read on with start_line="
        room, number = OUTPUT_BYTES, 0
        for line in lines(file, {first: start}):
            if (number := line.number) < first:
                continue
            if number > first and len(line.data) > room:
                yield f"{cut}{number}.]"
                return
            text, rest = line.excerpt(start if number == first else 0, OUTPUT_BYTES, redact)
            yield (row := f"{number}\t{text}")
            if rest:
                yield f"{cut}{number}, column={rest + 1}.]"
            if rest or number == last:
                return
            room -= len(row.encode()) + 1
        if 0 < number < first:
            raise ToolError(f"{self.file_path} ends at line {number}.")
