"""Splits a program's arguments into options and operands."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Arguments:
    options: dict[str, str] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)
    trailing_values: list[str] = field(default_factory=list)
    """The values of options that come after an operand. Programs other than GNU's treat them as more operands."""
    all_known: bool = True
    """False if any option is not in the program's `Options`."""
    occurrences: list[tuple[str, str]] = field(default_factory=list)
    """Each option with its value, including repeated ones, of which `options` has only the last."""

    def add(self, option: str, value: str) -> None:
        self.options[option] = value
        self.occurrences.append((option, value))

    def values_of(self, *options: str) -> list[str]:
        return [value for option, value in self.occurrences if option in options]


@dataclass(frozen=True)
class Options:
    """A program's known options, written as for getopt: a value follows `x:` in `short`, and `name=` in `long`.

    A long option that is listed without `=` may still be given as `--name=value`.
    """

    short: str = ""
    long: str = ""

    def parse(self, words: Sequence[str], *, first_operand_ends: bool = False) -> Arguments:
        """Split `words`. With `first_operand_ends`, everything from the first operand on is an operand."""
        parsed = Arguments()
        rest = iter(words)
        long = self.long.split()

        def next_value() -> str:
            value = next(rest, "")
            if parsed.operands:
                parsed.trailing_values.append(value)
            return value

        for word in rest:
            if word == "--":
                parsed.operands += rest
            elif word == "-" or not word.startswith("-"):
                parsed.operands += [word, *rest] if first_operand_ends else [word]
            elif word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                parsed.all_known &= name in long or f"{name}=" in long
                parsed.add(name, next_value() if f"{name}=" in long and not equals else value)
            else:
                for end, letter in enumerate(word[1:], 2):
                    parsed.all_known &= letter != ":" and letter in self.short
                    if f"{letter}:" in self.short:
                        parsed.add(letter, word[end:] or next_value())
                        break
                    parsed.add(letter, "")
        return parsed
