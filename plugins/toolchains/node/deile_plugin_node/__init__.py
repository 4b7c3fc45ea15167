from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [
        ToolchainSpec(
            "node",
            "deile_plugin_node.toolchain:NodeToolchain",
            markers=("package.json",),
            variables=(
                "NODE_OPTIONS",
                "NODENV_*",
                "NVM_DIR",
                "VOLTA_HOME",
                "COREPACK_*",
                "PLAYWRIGHT_*",
                "npm_config_registry",
                "NPM_CONFIG_REGISTRY",
            ),
            home_paths=("~/.cache/ms-playwright", "~/.cache/puppeteer", "~/.cache/node/corepack"),
            hosts=("registry.npmjs.org", "registry.yarnpkg.com"),
        )
    ]
