"""Keep a vote's losing answers out of the user's stream."""

from typing import Any

from dspy.streaming import StatusMessage


class HeldStream:
    """Stands in for DSPy's stream during one attempt.

    A `live` attempt is sure to be the answer, so its text goes out as it comes. Any other's is held until
    the attempt has won. Status messages always go out at once.
    """

    def __init__(self, stream: Any, live: bool) -> None:
        self.stream, self.live = stream, live
        self.held: list[Any] = []
        self.has_sent_text = False

    async def send(self, message: Any) -> None:
        if self.live or isinstance(message, StatusMessage):
            self.has_sent_text |= hasattr(message, "choices")
            await self.stream.send(message)
        else:
            self.held.append(message)

    async def release(self) -> None:
        for message in self.held:
            await self.stream.send(message)
