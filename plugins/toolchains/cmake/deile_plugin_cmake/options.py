"""Finds the project's own options that decide whether its tests are built."""

import re
from collections.abc import Sequence

from deile_plugin_cmake.listfiles import Call

TEST_WORDS = {"TEST", "TESTS", "TESTING", "UNITTEST", "UNITTESTS"}
NEUTRAL_WORDS = {"BUILD", "ENABLE", "WITH", "UNIT", "OPT", "OPTION"}
NEGATIVE_WORDS = {"DISABLE", "NO", "SKIP", "WITHOUT"}
SPECIAL_TESTS = re.compile(
    r"FUZZ|PERF|BENCH|STRESS|SLOW|LONG|INTEGRATION|NETWORK|ONLINE|CUDA|GPU|COVERAGE|VALGRIND|SANITI|INSTALL|SYSTEM"
)


def options_for_tests(calls: Sequence[Call], documented_commands: Sequence[str]) -> dict[str, str]:
    project_name = next((call.arguments[0] for call in calls if call.command == "project" and call.arguments), "")
    names = [call.arguments[0].replace("${PROJECT_NAME}", project_name) for call in calls if _declares_option(call)]
    about_tests = [name for name in names if re.fullmatch(r"[\w-]+", name) and TEST_WORDS & _words(name)]

    # Of FOO_TEST and FOO_TEST_LOCALE, the one with the fewest other words is the main switch.
    expected_words = TEST_WORDS | NEUTRAL_WORDS | NEGATIVE_WORDS | _words(project_name)
    extra_word_counts: dict[str, int] = {}
    for name in about_tests:
        is_special = SPECIAL_TESTS.search(name.upper().replace(project_name.upper(), ""))
        if name != "BUILD_TESTING" and not is_special:
            extra_word_counts[name] = len(_words(name) - expected_words)
    options = {"BUILD_TESTING": "ON"}
    for name, count in extra_word_counts.items():
        if count == min(extra_word_counts.values()):
            options[name] = "OFF" if NEGATIVE_WORDS & _words(name) else "ON"

    # Also turn on the test options that the project's first documented `cmake` command turns on.
    first_configure = next((command for command in documented_commands if re.match(r"cmake\b.* -D", command)), "")
    for name in re.findall(r"(?i)-D ?([\w-]+)(?::BOOL)?=(?:ON|TRUE|YES|1)\b", first_configure):
        enables_tests = TEST_WORDS & _words(name) and not NEGATIVE_WORDS & _words(name)
        if enables_tests and not SPECIAL_TESTS.search(name.upper()):
            options[name] = "ON"
    return options


def _declares_option(call: Call) -> bool:
    if not call.arguments:
        return False
    return call.command.endswith("option") or (call.command == "set" and "BOOL" in call.arguments)


def _words(name: str) -> set[str]:
    # Splits at underscores and at changes of case: `BUILD_unitTests` gives BUILD, UNIT and TESTS.
    return {word.upper() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
