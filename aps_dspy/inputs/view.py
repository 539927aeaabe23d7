"""The text of an input that selection reads."""

from collections.abc import Mapping
from typing import Any

from pydantic import PositiveInt

from aps_dspy.base.values import Frozen
from aps_dspy.inputs.encoder import MAX_CHARACTERS, clip
from aps_dspy.inputs.text import CALL_OPTIONS, as_text


class InputView(Frozen):
    """Which fields selection reads, and how much of each.

    The encoder reads only so far. So several fields share `characters` between them: short ones stay whole,
    and the long ones are cut in the middle to equal lengths. With None they are joined whole.
    """

    fields: tuple[str, ...] | None = None  # None is all of them.
    characters: PositiveInt | None = MAX_CHARACTERS

    def text(self, inputs: Mapping[str, Any]) -> str:
        names = sorted(name for name in inputs if name not in CALL_OPTIONS and self._reads(name))
        texts = [inputs[name] for name in names]
        whole = as_text(texts)
        texts = [text for value in texts if (text := as_text(value))]
        if self.characters is None or len(texts) < 2 or len(whole) <= self.characters:
            return whole
        share = _fair_share(sorted(map(len, texts)), self.characters - len(texts))
        return "\n".join(clip(text, share) for text in texts)

    def _reads(self, name: str) -> bool:
        return self.fields is None or name in self.fields


def _fair_share(lengths: list[int], room: int) -> int:
    """The longest that any field may be. What the shorter ones leave goes to the rest."""
    for place, length in enumerate(lengths):
        share = room // (len(lengths) - place)
        if length > share:
            return max(share, 8)
        room -= length
    return lengths[-1]
