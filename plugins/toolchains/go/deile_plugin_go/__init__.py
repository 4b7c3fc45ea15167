"""A DEILE toolchain for Go modules and workspaces."""

from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [
        ToolchainSpec(
            "go",
            "deile_plugin_go.toolchain:Go",
            markers=("go.mod", "go.work"),
            variables=("GOROOT", "GOFLAGS", "GOTOOLCHAIN", "GOEXPERIMENT", "GOPROXY", "GOPRIVATE", "GO*SUMDB", "CGO_*"),
            home_paths=("~/.config/go/env", "~/sdk"),
            hosts=("proxy.golang.org", "sum.golang.org"),
        )
    ]
