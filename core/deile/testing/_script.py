"""What a scripted model does, whatever the wire protocol."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from deile._contracts.messages import Usage

Fault = Literal[
    "cut",
    "reset",
    "hang",
    "error",
    "no_usage",
    "no_ids",
    "no_indexes",
    "same_index",
    "wrong_finish",
    "length",
    "refusal",
]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    """JSON text, which need not be valid."""


def call(tool: str, /, **arguments: object) -> Call:
    return Call(tool, json.dumps(arguments))


@dataclass(frozen=True)
class Step:
    _: KW_ONLY
    when: str = ""
    """Played only while the user's latest message holds this text, such as "Stage: implement"."""
    model: str = ""
    """Played only to this model id."""
    repeat: bool = False
    """Never used up."""
    before: Callable[[], object] | None = None
    """Called when the request arrives: the moment to change the world under the agent."""


@dataclass(frozen=True)
class Say(Step):
    text: str = ""
    calls: Sequence[Call] = ()
    _: KW_ONLY
    reasoning: str = ""
    """Sent with the protocol's opaque state, which the server then demands back."""
    usage: Usage | None = None
    """By default, a token for every four bytes. A reply longer than the request allows stops for length."""
    cost_usd: float | None = None
    """A cost reported with the usage, where the protocol can carry one."""
    fault: Fault | None = None
    """`cut`, `reset`, `hang` and `error` end the stream in the middle; the others bend a whole reply."""


@dataclass(frozen=True)
class Fail(Step):
    status: int
    message: str = "scripted failure"
    code: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


def answer(stage: str, /, *, repeat: bool = False, **fields: object) -> Say:
    """A worker's final message for a pipeline stage."""
    return Say(f"```json\n{json.dumps(fields)}\n```", when=f"Stage: {stage}\n", repeat=repeat)
