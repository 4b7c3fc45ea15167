"""Reading the JSON object that ends a model's message."""

import pytest

from deile.internal import Answer, UnreadableAnswer

APPROVE = '{"verdict": "approve"}'


class Review(Answer):
    verdict: str


@pytest.mark.parametrize(
    "message",
    [
        APPROVE,
        f"Done! {APPROVE}",
        f"**Answer:** {APPROVE}\r\n",
        f"Good.\n```\n{APPROVE}\n```",
        f"```json\n{APPROVE}\n```\nThat is all.",
        f'At first I wrote:\n```json\n{{"verdict": "no"}}\n```\nBut now:\n{APPROVE}',
        f'It builds {{"a": x}} wrongly, which is harmless.\n{APPROVE}',
        '{\n  "inner": {"verdict": "no"},\n  "verdict": "approve"\n}',
    ],
)
def test_the_last_object_is_read_with_or_without_a_fence(message):
    assert Review.read(message).verdict == "approve"


@pytest.mark.parametrize(
    "message",
    [
        f"The author suggests {APPROVE}, but I do not agree.",
        f'{{"verdict": oops, "quoted": {APPROVE}',
        f'{{"verdict": "no", "quoted": {APPROVE}',
        f'```json\n{APPROVE}\n```\n```json\n{{"verdict": "no"',
        '{"a": ' * 100_000 + "}",
    ],
    ids=range(5),
)
def test_a_quoted_object_or_part_of_a_broken_one_is_no_answer(message):
    with pytest.raises(UnreadableAnswer):
        Review.read(message)
