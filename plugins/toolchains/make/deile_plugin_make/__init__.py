from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    markers = ("GNUmakefile", "makefile", "Makefile", "configure", "configure.ac")
    variables: tuple[str, ...] = (
        "CC",
        "CXX",
        "AR",
        "CFLAGS",
        "CXXFLAGS",
        "CPPFLAGS",
        "LDFLAGS",
        "MAKEFLAGS",
        "CPATH",
        "LIBRARY_PATH",
    )
    variables += ("PKG_CONFIG_*", "ACLOCAL_PATH", "SDKROOT", "DEVELOPER_DIR", "NIX_CFLAGS_*", "NIX_LDFLAGS")
    return [
        ToolchainSpec(
            "make", "deile_plugin_make.toolchain:MakeToolchain", markers=markers, fallback=True, variables=variables
        )
    ]
