from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [ToolchainSpec("node", "deile_plugin_node.toolchain:NodeToolchain", markers=("package.json",))]
