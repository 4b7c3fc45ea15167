"""Git that answers a question about given commits only once. Each step asks anew, so that it is safe to repeat."""

import re
from dataclasses import dataclass, field

from deile.api import Finished, Git

_LOOKS = ("cat-file", "diff", "log", "ls-tree", "merge-base", "rev-parse")
_BY_HASH = re.compile(r"[0-9a-f]{40,64}(\.\.[0-9a-f]{40,64}|\^\{tree\}|:.*)?")
_KEPT, _LARGEST_BYTES = 200, 20_000


@dataclass(frozen=True)
class Remembering(Git):
    """For a bare repository."""

    answers: dict[tuple[str, ...], Finished] = field(default_factory=dict, repr=False)

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> Finished:
        if known := self.answers.get(arguments):
            return known
        done = await super().attempt(*arguments, stdin=stdin)
        if done.ok and len(done.stdout) <= _LARGEST_BYTES and not stdin and _timeless(arguments):
            self.answers[arguments] = done
            if len(self.answers) > _KEPT:
                del self.answers[next(iter(self.answers))]
        return done


def _timeless(arguments: tuple[str, ...]) -> bool:
    verb, *rest = arguments[: arguments.index("--")] if "--" in arguments else arguments
    revisions = [word for word in rest if not word.startswith("-") and word != "blob"]
    return verb in _LOOKS and bool(revisions) and all(map(_BY_HASH.fullmatch, revisions))
