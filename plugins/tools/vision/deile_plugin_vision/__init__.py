"""A DEILE tool that describes images."""

from deile.hookspecs import Setting, ToolSpec, hookimpl

DEILE_API = 1

MODEL = Setting[str | None](
    "model.vision_model",
    str,
    None,
    "The model that describes images; by default the session's model",
    variables=("DEILE_VISION_MODEL",),
)


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec(
            "vision_describe_image",
            "deile_plugin_vision.describe:DescribeImage",
            risk="network",
            summary="ask about an image",
        )
    ]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [MODEL]
