"""A DEILE toolchain for Elixir's Mix projects."""

from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [
        ToolchainSpec(
            "elixir",
            "deile_plugin_elixir.toolchain:Elixir",
            markers=("mix.exs",),
            variables=("MIX_*", "ERL_*", "ELIXIR_*"),
            home_paths=("~/.mix", "~/.kerl", "~/.kiex"),
            hosts=("repo.hex.pm", "builds.hex.pm"),
        )
    ]
