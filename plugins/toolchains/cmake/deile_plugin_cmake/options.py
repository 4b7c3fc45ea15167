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
    names = [
        call.arguments[0].replace("${PROJECT_NAME}", project_name)
        for call in calls
        if call.arguments and (call.command.endswith("option") or (call.command == "set" and "BOOL" in call.arguments))
    ]
    about_tests = [name for name in names if re.fullmatch(r"[\w-]+", name) and TEST_WORDS & _words(name)]

    # Of FOO_TEST and FOO_TEST_LOCALE, the one with the fewest other words is the main switch.
    other_words = {
        name: len(_words(name) - TEST_WORDS - NEUTRAL_WORDS - NEGATIVE_WORDS - _words(project_name))
        for name in about_tests
        if name != "BUILD_TESTING" and not SPECIAL_TESTS.search(name.upper().replace(project_name.upper(), ""))
    }
    options = {"BUILD_TESTING": "ON"}
    for name, count in other_words.items():
        if count == min(other_words.values()):
            options[name] = "OFF" if NEGATIVE_WORDS & _words(name) else "ON"

    first_configure = next((command for command in documented_commands if re.match(r"cmake\b.* -D", command)), "")
    for name in re.findall(r"(?i)-D ?([\w-]+)(?::BOOL)?=(?:ON|TRUE|YES|1)\b", first_configure):
        if TEST_WORDS & _words(name) and not NEGATIVE_WORDS & _words(name) and not SPECIAL_TESTS.search(name.upper()):
            options[name] = "ON"
    return options


def _words(name: str) -> set[str]:
    return {word.upper() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
