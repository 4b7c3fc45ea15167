import html
import re

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from deile_support.forge_text import escape_for_forge

# What the forges look for, stated apart from `escape_for_forge`. Their word characters are ASCII.
COMMAND = re.compile(r"(?:^|\A\s+)/(?:close|merge|label|fix)(?: .*)?\s*$", re.IGNORECASE | re.MULTILINE)
REFERENCE = r"(?:[\w./-]*#\d|GL-\d|[a-z][a-z0-9+.-]+://|\[(?:issue|work_item):|[A-Z][A-Z0-9_]+-\d)"
GITLAB_CLOSES = re.compile(
    rf"\b(?:(?:[Cc]los|[Rr]esolv)(?:e|es|ed|ing)|[Ff]ix(?:es|ed|ing)?|[Ii]mplement(?:s|ed|ing)?):? +(?:issues? +)?"
    rf"{REFERENCE}",
    re.ASCII,
)
GITHUB_CLOSES = re.compile(
    r"\b(?:(?:close|resolve)[sd]?|fix(?:es|ed)?)(?::\s*|\s+)(?:(?:[\w.-]+/[\w.-]+)?#\d|gh-\d|https?://)",
    re.ASCII | re.IGNORECASE,
)
MENTION = re.compile(r"(?<!\w)@([\w.][\w./-]*)", re.ASCII)

PIECES = [
    *("/close", "/MERGE", "/label ~x", "/fix", "/", "\n", "\r", "\0", "\t", "\f", " ", " " * 30, "```", "\\", "\u2060"),
    *("fix", "Fixes", "closing", "Resolved", "Implements", "CLOSES", "fixes ", "Closes: ", ":", "issue ", "issues"),
    *("#1", "a/b#2", "a" * 250, "GL-3", "gh-4", "A2_B-5", "https://x", "ftp://x", "[issue:6]", "[work_item:7]"),
    *("@", "@bot", "bot", "x", "&#64;", "&#64", "&#x40;", "&commat;", "&#32", "&nbsp", "&#120;", "&", ".", "-", "_"),
    *("é", "\u017f", "\u212a", "<!-- deile:", "<b>"),
]


def mentioned(text):
    return {name.rstrip(".").lower() for name in MENTION.findall(html.unescape(text))} - {""}


@seed(1)
@settings(max_examples=3000, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from([None, "bot", "bot-fix"]))
def test_nothing_is_left_to_act_on_and_a_second_pass_changes_nothing(text, spared):
    safe = escape_for_forge(text, spared)

    assert escape_for_forge(safe, spared) == safe
    assert not any(pattern.search(safe) for pattern in (COMMAND, GITLAB_CLOSES, GITHUB_CLOSES))
    assert mentioned(safe) <= {spared}
    assert "<!-- deile:" not in safe
    assert re.sub(r"[\\\u2060]", "", safe) == re.sub(r"[\\\u2060\r\0]", "", text)


@pytest.mark.parametrize(
    "text",
    [
        "Fixes" + " " * 500 + "#1",
        "Fixes issues" + " " * 50 + "#1",
        "Closes " + "group/" * 100 + "app#1",
        "Closes ftp://example.invalid, #1",
        "Implements A2_B-5 and #1",
        "Resolves [issue:1]",
        "éfixes #1",
    ],
    ids=range(7),
)
def test_a_closing_word_is_found_however_its_reference_is_written(text):
    assert GITLAB_CLOSES.search(text)
    assert not GITLAB_CLOSES.search(escape_for_forge(text))


@pytest.mark.parametrize("text", ["\u017f@ann", "@bot.ann", "@bot&#120;", "@.ann", "&#64nn", "&#9@ann", "@bot/team"])
def test_a_mention_of_another_name_is_escaped(text):
    assert mentioned(text) - {"bot"}
    assert not mentioned(escape_for_forge(text, "bot"))


@pytest.mark.parametrize(
    "text",
    [
        "/usr/bin/env python\n  /etc/hosts\n/README.md\nsee /tmp and src/fix/close.py",
        "ann@example.org, r&d@example.org, first.last+tag@example.org, git@example.org:a/b.git",
        "Fix the parser, as #12 asks. A hotfix #3, a fixture #4. Fix utf-8 input.",
        "Thanks, @bot. Ask @Bot, then a @ b.",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert escape_for_forge(text, "bot") == text


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        *[("", unit) for unit in ("fix_", "fix.", "fix ", "fix:a/", "fix issue ", "FIX-", " ", " \n", "/a", "&a", "@")],
        *[("fix", " "), ("fix", "_"), ("fix ", "A"), ("fix ", "fix_"), ("&#", "0"), ("@bot", "."), ("/", "a")],
    ],
)
def test_a_hostile_megabyte_is_handled_in_linear_time(start, unit):
    # Quadratic work on this much would take hours, and meet the suite's timeout.
    text = start + unit * (1_000_000 // len(unit))
    assert escape_for_forge(text, "bot").replace("\u2060", "").lstrip("\\") == text
