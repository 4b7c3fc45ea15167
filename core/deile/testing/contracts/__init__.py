"""Test suites that every plugin of a kind must pass. Unlike the rest of `deile.testing`, this module needs pytest."""

import pytest

pytest.register_assert_rewrite(
    *(
        f"{__name__}.{name}"
        for name in ("_forge", "_provider", "_scripted", "_stages", "_tool_command_skill", "_toolchain")
    )
)

from deile.testing.contracts._forge import ForgeContract, HostedForgeContract, connected  # noqa: E402
from deile.testing.contracts._provider import ProviderContract  # noqa: E402
from deile.testing.contracts._stages import ResolverContract, WorkerContract  # noqa: E402
from deile.testing.contracts._tool_command_skill import CommandContract, SkillContract, ToolContract  # noqa: E402
from deile.testing.contracts._toolchain import ToolchainContract  # noqa: E402

__all__ = [
    "CommandContract",
    "ForgeContract",
    "HostedForgeContract",
    "ProviderContract",
    "ResolverContract",
    "SkillContract",
    "ToolContract",
    "ToolchainContract",
    "WorkerContract",
    "connected",
]
