import os
import shutil

import pytest


@pytest.fixture
def needs():
    """`needs("bwrap")` skips the test on a machine without that program. In CI it fails instead."""

    def check(program):
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")

    return check
