"""DEILE toolchains for Maven and Gradle projects."""

from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1

GRADLE_FILES = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [
        ToolchainSpec("maven", "deile_plugin_jvm.maven:Maven", markers=("pom.xml",)),
        ToolchainSpec("gradle", "deile_plugin_jvm.gradle:Gradle", markers=GRADLE_FILES),
    ]
