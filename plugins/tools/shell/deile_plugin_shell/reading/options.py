"""Telling a program's options from its operands."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Arguments:
    options: dict[str, str] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)
    late: list[str] = field(default_factory=list)
    """Values of options that follow an operand. Outside GNU, programs take them for more operands."""
    understood: bool = True


@dataclass(frozen=True)
class Options:
    """The options that are understood, written as for getopt. A long one without `=` may still be given `=value`."""

    short: str = ""
    long: str = ""

    def parse(self, words: Sequence[str], *, first_operand_ends: bool = False) -> Arguments:
        found, rest, long = Arguments(), iter(words), self.long.split()

        def next_value() -> str:
            value = next(rest, "")
            found.late += [value] if found.operands else []
            return value

        for word in rest:
            if word == "--":
                found.operands += rest
            elif word == "-" or not word.startswith("-"):
                found.operands += [word, *rest] if first_operand_ends else [word]
            elif word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                found.understood &= name in long or f"{name}=" in long
                found.options[name] = next_value() if f"{name}=" in long and not equals else value
            else:
                for end, letter in enumerate(word[1:], 2):
                    found.understood &= letter != ":" and letter in self.short
                    if f"{letter}:" in self.short:
                        found.options[letter] = word[end:] or next_value()
                        break
                    found.options[letter] = ""
        return found
