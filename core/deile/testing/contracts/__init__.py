"""Test suites that every plugin of a kind must pass. Unlike the rest of the kit, this module needs pytest."""

import pytest

pytest.register_assert_rewrite("deile.testing.contracts._forge", "deile.testing.contracts._provider")

from deile.testing.contracts._forge import ForgeContract, HostedForgeContract, connected  # noqa: E402
from deile.testing.contracts._provider import ProviderContract  # noqa: E402

__all__ = ["ForgeContract", "HostedForgeContract", "ProviderContract", "connected"]
