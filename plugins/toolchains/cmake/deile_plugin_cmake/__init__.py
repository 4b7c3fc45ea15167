from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [ToolchainSpec("cmake", "deile_plugin_cmake.toolchain:CMakeToolchain", markers=("CMakeLists.txt",))]
