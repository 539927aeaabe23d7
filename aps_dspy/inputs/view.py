"""The text of an input that selection reads."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import PositiveInt

from aps_dspy.base.errors import APSError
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

    def settled(self, inputs: Sequence[Mapping[str, Any]]) -> Self:
        """Checked against the training inputs. By default a field that never varies is left out."""
        names = list(dict.fromkeys(name for fields in inputs for name in fields))
        if self.fields is not None:
            if not self.fields or set(self.fields) - set(names):
                raise APSError(
                    f"select_on is {list(self.fields)}. Choose from the inputs: {', '.join(names)}."
                )
            return self
        varying = [n for n in names if any(as_text(f.get(n)) != as_text(inputs[0].get(n)) for f in inputs)]
        return self.model_copy(update={"fields": tuple(varying)}) if 0 < len(varying) < len(names) else self

    def text(self, inputs: Mapping[str, Any]) -> str:
        """One input as selection reads it: its fields in the order of their names, one after another."""
        names = sorted(name for name in inputs if name not in CALL_OPTIONS and self._reads(name))
        values = [inputs[name] for name in names]
        whole = as_text(values)
        texts = [text for value in values if (text := as_text(value))]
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
