"""How a part of delivery sends the work back."""


class Rejected(Exception):
    """The work cannot be committed as it is, and the implementer can fix that."""

    def __init__(self, text: str, output: str = "") -> None:
        super().__init__(text)
        self.output = output
