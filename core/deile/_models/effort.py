"""Maps the effort level that the user asks for to the nearest one that a model supports."""

from collections.abc import Sequence

_SCALE = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SYNONYMS = {"off": "none", "ultracode": "max"}


def native_effort(wanted: str, offered: Sequence[str]) -> str | None:
    """The offered level nearest to `wanted`, preferring the higher in a tie. None means the model's default."""
    wanted = _SYNONYMS.get(wanted, wanted)
    if wanted not in _SCALE:
        return None
    levels = [level for level in reversed(_SCALE) if level in offered]
    return min(levels, key=lambda level: abs(_SCALE.index(level) - _SCALE.index(wanted)), default=None)
