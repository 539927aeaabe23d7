"""A remark in a report or a comparison."""

from typing import Any, Literal, Self

from pydantic_core import core_schema

NoteKind = Literal["caveat", "routine"]


class Note(str):
    """Text with a kind. A "caveat" bears on the result, and is what plain text counts as.

    Most compiles make some "routine" notes, such as which variants were dropped. A summary of many compiles
    leaves those out.
    """

    kind: NoteKind

    def __new__(cls, text: str, kind: NoteKind = "caveat") -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        """A caveat is stored as its text, and another note as its text and its kind."""
        stored = core_schema.plain_serializer_function_ser_schema(cls._stored)
        return core_schema.no_info_plain_validator_function(cls.of, serialization=stored)

    def _stored(self) -> str | dict[str, str]:
        return str(self) if self.kind == "caveat" else {"text": str(self), "kind": self.kind}

    @classmethod
    def of(cls, stored: Any) -> "Note":
        """From a note, from plain text, or from what was stored."""
        match stored:
            case Note():
                return stored
            case str():
                return cls(stored)
            case {"text": str(text), "kind": "routine"}:
                return cls(text, "routine")
        raise ValueError("a note is text, or has a text and a kind")
