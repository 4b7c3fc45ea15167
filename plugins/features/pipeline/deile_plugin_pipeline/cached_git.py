"""Git with a cache. Steps repeat their queries so that they are safe to rerun, and the cache makes that cheap."""

import re
from dataclasses import dataclass, field

from deile.api import Git
from deile.internal import Finished

_READ_ONLY_COMMANDS = ("cat-file", "diff", "log", "ls-tree", "merge-base", "rev-parse")
_REVISION_BY_HASH = re.compile(r"[0-9a-f]{40,64}(\.\.[0-9a-f]{40,64}|\^\{tree\}|:.*)?")
_MAX_ENTRIES = 200
_MAX_OUTPUT_BYTES = 20_000


@dataclass(frozen=True)
class CachedGit(Git):
    """Only for a bare repository, where no result depends on a working tree."""

    cache: dict[tuple[str, ...], Finished] = field(default_factory=dict, repr=False)

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> Finished:
        if cached := self.cache.get(arguments):
            return cached
        result = await super().attempt(*arguments, stdin=stdin)
        if result.ok and len(result.stdout) <= _MAX_OUTPUT_BYTES and not stdin and _is_cacheable(arguments):
            self.cache[arguments] = result
            if len(self.cache) > _MAX_ENTRIES:
                oldest = next(iter(self.cache))
                del self.cache[oldest]
        return result


def _is_cacheable(arguments: tuple[str, ...]) -> bool:
    """True for a read-only command that names every revision by its hash. Its result can never change."""
    before_paths = arguments[: arguments.index("--")] if "--" in arguments else arguments
    command, *rest = before_paths[1:] if before_paths[0] == "--literal-pathspecs" else before_paths
    revisions = [word for word in rest if not word.startswith("-") and word != "blob"]
    return command in _READ_ONLY_COMMANDS and bool(revisions) and all(map(_REVISION_BY_HASH.fullmatch, revisions))
