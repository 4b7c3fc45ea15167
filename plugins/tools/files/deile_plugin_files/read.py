"""The read_file tool."""

import asyncio
import os
from collections.abc import Iterator
from typing import BinaryIO

from pydantic import Field

from deile.api import Need, Read, Tool, ToolContext, ToolError
from deile_plugin_files.disk import ReadFingerprints, fingerprint, open_regular, reporting_os_errors
from deile_plugin_files.lines import OUTPUT_BYTES, Redact, is_binary, read_lines


class ReadFile(Tool):
    """Read a text file, up to 40 KB a call. Each line follows its number and a tab, which are not in the file."""

    file_path: str
    start_line: int | None = Field(None, description="From 1")
    end_line: int | None = None
    column: int | None = Field(None, description="Byte of start_line to start at, to continue a huge line")

    def needs(self, context: ToolContext) -> list[Need]:
        return [Read(context.path(self.file_path))]

    async def run(self, context: ToolContext) -> str:
        return await asyncio.to_thread(self._read, context)

    def _read(self, context: ToolContext) -> str:
        path = context.path(self.file_path)
        with reporting_os_errors(self.file_path), open_regular(path) as file:
            version = fingerprint(path)
            size = path.stat().st_size
            if is_binary(file.read(8192)):
                text = f"[{self.file_path} is a binary file of {size:,} bytes.]"
            else:
                text = "\n".join(self._rows(file, size, context.app.redact))
        context.state(ReadFingerprints)[os.path.realpath(path)] = version
        return text or f"[{self.file_path} is empty.]"

    def _rows(self, file: BinaryIO, size: int, redact: Redact) -> Iterator[str]:
        first = max(self.start_line or 1, 1)
        first_byte = max(self.column or 1, 1) - 1
        last = self.end_line if self.end_line and self.end_line > 0 else None
        if last and last < first:
            raise ToolError(f"end_line {last} comes before start_line {first}.")
        cut_note = f"[Cut: the file has {size:,} bytes. Continue with start_line="
        bytes_left = OUTPUT_BYTES
        number = 0
        for line in read_lines(file, {first: first_byte}):
            number = line.number
            if number < first:
                continue
            if number > first and len(line.data) > bytes_left:
                yield f"{cut_note}{number}.]"
                return
            text, continues_at = line.excerpt(first_byte if number == first else 0, OUTPUT_BYTES, redact)
            row = f"{number}\t{text}"
            yield row
            if continues_at:
                yield f"{cut_note}{number}, column={continues_at + 1}.]"
            if continues_at or number == last:
                return
            bytes_left -= len(row.encode()) + 1
        if 0 < number < first:
            raise ToolError(f"{self.file_path} ends at line {number}.")
