"""DEILE toolchains for Maven and Gradle projects."""

from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1

GRADLE_FILES = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
_JAVA_VARIABLES = ("JAVA_HOME*", "JAVA_OPTS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")
_JAVA_INSTALLATIONS = ("~/.jdks", "~/.sdkman/candidates")


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [
        ToolchainSpec(
            "maven",
            "deile_plugin_jvm.maven:Maven",
            markers=("pom.xml",),
            variables=(*_JAVA_VARIABLES, "MAVEN_HOME", "MAVEN_OPTS", "M2_HOME"),
            home_paths=(*_JAVA_INSTALLATIONS, "~/.m2/toolchains.xml", "~/.m2/wrapper"),
        ),
        ToolchainSpec(
            "gradle",
            "deile_plugin_jvm.gradle:Gradle",
            markers=GRADLE_FILES,
            variables=(*_JAVA_VARIABLES, "GRADLE_HOME", "GRADLE_OPTS", "ANDROID_HOME", "ANDROID_SDK_ROOT"),
            home_paths=(*_JAVA_INSTALLATIONS, "~/.gradle/init.gradle", "~/.gradle/init.gradle.kts", "~/.gradle/init.d"),
        ),
    ]
