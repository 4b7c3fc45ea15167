import pytest
from terminal import Terminal


@pytest.fixture
def terminal(workspace, request):
    def start(*arguments):
        started = Terminal(workspace, *arguments)
        request.addfinalizer(started.close)
        return started

    return start
