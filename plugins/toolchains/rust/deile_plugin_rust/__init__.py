"""A DEILE toolchain for Cargo packages and workspaces."""

from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [
        ToolchainSpec(
            "rust",
            "deile_plugin_rust.toolchain:Rust",
            markers=("Cargo.toml",),
            variables=("RUST*", "CARGO_*"),
            home_paths=("~/.rustup", "~/.cargo"),
            hosts=("index.crates.io", "static.crates.io"),
        )
    ]
