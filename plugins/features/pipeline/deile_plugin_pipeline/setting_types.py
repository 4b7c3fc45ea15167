"""Setting types that need pydantic. They are not in `config`, which is imported at start-up and must stay fast."""

from typing import Literal

from pydantic import PositiveInt

MaxParallel = PositiveInt | Literal["auto"]
