"""A DEILE toolchain for Elixir's Mix projects."""

from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [ToolchainSpec("elixir", "deile_plugin_elixir.toolchain:Elixir", markers=("mix.exs",))]
