"""A push is held for all that may be a CI file, and a merge only for what is known to be one."""

import asyncio

import pytest

from deile.api import Git
from deile_support import ci_files


@pytest.mark.parametrize(
    ("workflow", "path"),
    [
        ("jobs: {}", "ci/JenkinsfileRelease"),
        ("jobs: {test: {steps: [{uses: './${{ matrix.directory }}'}]}}", "tools/check/main.js"),
        ("{{- not: yaml", "config/included.yml"),
    ],
)
def test_what_only_may_be_a_ci_file_holds_the_push_and_not_the_merge(workspace, workflow, path):
    commit = workspace.commit({".github/workflows/ci.yml": workflow})
    git = Git(workspace.project, workspace.env)

    async def held():
        patterns = await ci_files.patterns_in(git, await ci_files.read_tree(git, commit))
        return ci_files.matching([path], patterns), await ci_files.among([path], git, commit)

    assert asyncio.run(held()) == ([path], [])
