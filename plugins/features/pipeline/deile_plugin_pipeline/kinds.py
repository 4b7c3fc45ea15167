"""Types of settings that need pydantic, which a declaration must not import."""

from typing import Literal

from pydantic import PositiveInt

Parallel = PositiveInt | Literal["auto"]
