"""Which commands in an issue are its condition of done."""

import pytest

from deile_plugin_pipeline.done_commands import done_commands

GIVES = {
    "Done when `make check-docs` passes.": ["make check-docs"],
    "It is done when `make lint` and `./smoke.sh` both succeed": ["make lint", "./smoke.sh"],
    "done when this command passes: `python3 -c 'import calc'`": ["python3 -c 'import calc'"],
    "Done when: `npm run build`": ["npm run build"],
    "`mypy` must pass.": ["mypy"],
    "Pronto quando `make teste` passar.": ["make teste"],
    "## Acceptance criteria\n\n```sh\npython3 scripts/smoke.py\n```": ["python3 scripts/smoke.py"],
    "Done when this passes:\n```\ncd docs\n# Why.\nmake html\n```": ["set -e\ncd docs\nmake html"],
    "This must pass:\n```console\n$ CI=1 make\nok\n```": ["CI=1 make"],
    "## Done when\n- [ ] `go vet ./...` exits 0\n- [ ] `total(1)` is 2\n## Notes\n`make old` passes": ["go vet ./..."],
    "Done when\n- `sh check.sh`": ["sh check.sh"],
    "Done when `pytest tests/test_x.py` works on a clean checkout": ["pytest tests/test_x.py"],
    "`connect` should pass the timeout to the socket.": [],
    "`request` must pass `verify` on to the session.": [],
    "Done when `test` passes in CI.": [],
    "To reproduce, run `python3 crash.py`.\n```sh\nrm -rf build\n```": [],
    "`make test` passes, but the result is wrong.": [],
    "Done when `test_total` passes, and `tests/test_a.py::test_b` passes.": [],
    "Done when `total(1) == 2` passes.": [],
    "Done when `tool --bad` no longer passes.": [],
    "Done when `tool --bad` exits 2.": [],
    "Done when this is refused:\n```sh\ntool --bad\n```": [],
    "## Acceptance criteria\n```console\n$ tool --bad\nerror: bad\n```": [],
    "## Acceptance criteria\n```python\nassert total(1) == 2\n```": [],
}


@pytest.mark.parametrize("text", GIVES)
def test_only_a_command_that_must_pass_is_taken(text):
    assert done_commands(text) == GIVES[text]
    assert done_commands("\ufeff" + text.replace("\n", "\r\n")) == GIVES[text]
