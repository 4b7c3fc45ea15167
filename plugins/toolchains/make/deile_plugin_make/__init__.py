from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    markers = ("GNUmakefile", "makefile", "Makefile", "configure", "configure.ac")
    return [ToolchainSpec("make", "deile_plugin_make.toolchain:MakeToolchain", markers=markers, fallback=True)]
