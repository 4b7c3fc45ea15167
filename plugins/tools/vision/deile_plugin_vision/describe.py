"""The vision_describe_image tool."""

from typing import Self

from pydantic import model_validator

from deile.api import Models, Need, Read, Tool, ToolContext, ToolError, UserMessage
from deile_plugin_vision import MODEL, image

_PROMPT = "Describe this image, and transcribe any text in it."


class DescribeImage(Tool):
    """Have a model look at one PNG, JPEG, GIF or WebP image and answer `prompt`."""

    image_path: str | None = None
    image_url: str | None = None
    image_base64: str | None = None
    prompt: str | None = None
    model: str | None = None

    @model_validator(mode="after")
    def _check_one_image(self) -> Self:
        if sum(map(bool, (self.image_path, self.image_url, self.image_base64))) != 1:
            raise ValueError("give one of image_path, image_url and image_base64")
        return self

    def caption(self) -> str:
        return self.image_path or self.image_url or "an inline image"

    def preview(self, context: ToolContext) -> str:
        return f"Show {self.caption()} to {self._model(context) or 'the model'}"

    def needs(self, context: ToolContext) -> list[Need]:
        if self.image_path:
            return [Read(context.path(self.image_path))]
        if not self.image_url:
            return []
        need = image.permission_to_fetch(self.image_url)
        if context.app.yes and not context.allows(need):
            raise ToolError(
                f"Refused: {need.host} is not on the allowlist. The user can add the allow rule"
                f" vision_describe_image({need.host}). --yes does not override the allowlist."
            )
        return [need]

    async def run(self, context: ToolContext) -> str:
        model = self._model(context)
        if self.image_path:
            data = image.from_file(context.path(self.image_path))
        elif self.image_url:
            data = await image.from_url(self.image_url)
        else:
            data = image.from_base64(self.image_base64 or "")
        return await context.consult(UserMessage(self.prompt or _PROMPT, (image.as_image(data),)), model)

    def _model(self, context: ToolContext) -> str | None:
        """The model to ask: the user's setting, else the one that the call names. None means the session's model.

        A call may only name a model in the catalog, because another may have no price.
        """
        if configured := context.app.settings[MODEL]:
            return configured
        if not self.model:
            return None
        if not any(self.model in (str(model), model.id) for model in Models(context.app).listed()):
            raise ToolError(f"{self.model} is not a listed model. Leave `model` out to use this session's.")
        return self.model
