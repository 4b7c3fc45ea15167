from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [
        ToolchainSpec(
            "cmake",
            "deile_plugin_cmake.toolchain:CMakeToolchain",
            markers=("CMakeLists.txt",),
            variables=("CMAKE_*", "CTEST_*", "VCPKG_ROOT", "CONAN_HOME"),
            home_paths=("~/.cmake", "~/.conan2/p"),
        )
    ]
