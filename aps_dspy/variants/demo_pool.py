"""The training examples that variants may show, and how those for one input are found."""

from base64 import b64encode
from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Base64Bytes, Field, JsonValue, model_validator

from aps_dspy.base.values import Frozen
from aps_dspy.inputs.encoder import Fingerprint, check_encoder, embed, fingerprint
from aps_dspy.inputs.view import InputView
from aps_dspy.variants.matching import NEIGHBOURS, Likeness, Matcher
from aps_dspy.variants.variant import Demos

LEVELS = 127  # Each number of an embedding is stored in one signed byte.


class Demo(Frozen):
    """One training example as the predictors are shown it."""

    input_id: str
    steps: dict[str, dict[str, JsonValue]]  # For each predictor's name, its input and output fields.
    cluster: int = 0


class Matching(Frozen):
    """What it takes to match demos to an input."""

    inputs: tuple[str, ...]  # As the program names them. A demo's other fields are its answer.
    view: InputView
    renamed: dict[str, str] = {}  # The examples' names for fields that the predictor names otherwise.
    form_weight: float = Field(default=0, ge=0, le=1)
    character_weight: float = Field(default=0, ge=0, le=1)


class DemoPool(Frozen):
    """Demos with the embeddings of their inputs. A cluster's fixed set is its first demos."""

    demos: tuple[Demo, ...]
    embeddings: Base64Bytes
    encoder: str
    encoder_fingerprint: Fingerprint
    matching: Matching | None = None  # Without it, the matched examples are the nearest.

    @classmethod
    def of(cls, demos: Sequence[Demo], texts: Sequence[str], encoder: str) -> Self:
        """`texts` are the demos' inputs as selection reads them."""
        vectors = embed(texts, encoder)
        scaled = np.round(LEVELS * vectors / np.abs(vectors).max(axis=1, keepdims=True))
        return cls(
            demos=tuple(demos),
            embeddings=b64encode(scaled.astype(np.int8).tobytes()),
            encoder=encoder,
            encoder_fingerprint=fingerprint(encoder),
        )

    def choose(self, wanted: Demos, text: str, hidden: Collection[str] = ()) -> list[Demo]:
        """The demos for one input, the most fitting last, since a model leans on what it read last.

        `hidden` has the ids of the inputs that must not be shown.
        """
        if wanted.choice == "matched" and self.matching:
            rows = self._matched(text, hidden)
        else:
            rows = self._ranked(self._similarity(text, self._weights._replace(form=0)), hidden)
        shown = (self.demos[i] for i in rows)
        if wanted.choice == "cluster":
            nearest = next(shown, None)
            members = (demo for demo in self.demos if nearest and demo.cluster == nearest.cluster)
            shown = (demo for demo in members if demo.input_id not in hidden)
        return list(islice(shown, wanted.count))[::-1]

    def with_matching(
        self, inputs: Collection[str], view: InputView, renamed: Mapping[str, str] | None = None
    ) -> "DemoPool":
        """With the weights that find these demos best. `inputs` are the names of the program's inputs."""
        matching = Matching(inputs=tuple(sorted(inputs)), view=view, renamed=dict(renamed or {}))
        form, characters = self._matcher_for(matching).best_weights()
        matching = matching.model_copy(update={"character_weight": characters, "form_weight": form})
        pool = self.model_copy(update={"matching": matching})
        vars(pool).pop("_matcher", None)  # It may have been built for other names.
        return pool

    def fields_of(self, demo: Demo) -> dict[str, JsonValue]:
        """All that `demo` shows, under the names that the examples use."""
        return _fields_of(demo, self.renamed)

    @property
    def renamed(self) -> Mapping[str, str]:
        """The examples' names for fields that the predictor names otherwise."""
        return self.matching.renamed if self.matching else {}

    @property
    def is_whole(self) -> bool:
        """Whether every demo still has its text. A pool cut to its fixed sets also loses `matching`."""
        return self.matching is not None or all(demo.steps for demo in self.demos)

    def check(self) -> None:
        """Load what `choose` needs, and raise if the encoder is not the one that made the embeddings."""
        check_encoder(self.encoder, self.encoder_fingerprint)
        if self.matching:
            self._matcher.similarity(self._unit_vectors[0], "", self._weights)

    def __getstate__(self) -> dict[Any, Any]:
        """Without the indexes, which are built again."""
        return super().__getstate__() | {
            "__dict__": {name: getattr(self, name) for name in DemoPool.model_fields}
        }

    def __add__(self, other: "DemoPool") -> "DemoPool":
        return DemoPool(
            demos=self.demos + other.demos,
            embeddings=b64encode(self.embeddings + other.embeddings),
            encoder=self.encoder,
            encoder_fingerprint=self.encoder_fingerprint,
            matching=self.matching,
        )

    def _ranked(self, similarity: NDArray[np.floating], hidden: Collection[str]) -> Iterator[int]:
        """The places of the demos that may be shown, the most similar first."""
        return (i for i in np.argsort(-similarity, kind="stable") if self.demos[i].input_id not in hidden)

    def _similarity(self, text: str, weights: Likeness) -> NDArray[np.floating]:
        meaning = embed([text], self.encoder)[0]
        return (
            self._matcher.similarity(meaning, text, weights) if any(weights) else self._unit_vectors @ meaning
        )

    def _matched(self, text: str, hidden: Collection[str]) -> Iterator[int]:
        similarity = self._similarity(text, self._weights)
        ranked = self._ranked(similarity, hidden)
        if neighbours := list(islice(ranked, NEIGHBOURS)):
            own = [row for name in hidden for row in self._rows_by_id.get(name, ())]
            yield from self._matcher.best_first(neighbours, similarity, own, self._weights)
        yield from ranked

    def _matcher_for(self, matching: Matching) -> Matcher:
        texts, answers = [], []
        for demo in self.demos:
            fields = _fields_of(demo, matching.renamed)
            texts.append(matching.view.text({n: v for n, v in fields.items() if n in matching.inputs}))
            answers.append({n: v for n, v in fields.items() if n not in matching.inputs})
        return Matcher(self._unit_vectors, texts, answers)

    @property
    def _weights(self) -> Likeness:
        matching = self.matching
        return Likeness(matching.form_weight, matching.character_weight) if matching else Likeness()

    @cached_property
    def _rows_by_id(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, demo in enumerate(self.demos):
            rows[demo.input_id].append(row)
        return dict(rows)

    @cached_property
    def _matcher(self) -> Matcher:
        assert self.matching
        return self._matcher_for(self.matching)

    @cached_property
    def _unit_vectors(self) -> NDArray[np.float32]:
        """Demos by dimensions."""
        vectors = np.frombuffer(self.embeddings, np.int8).reshape(len(self.demos), -1).astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not self.demos or not self.embeddings or len(self.embeddings) % len(self.demos):
            raise ValueError("the embeddings don't fit the examples")
        return self


def _fields_of(demo: Demo, renamed: Mapping[str, str]) -> dict[str, JsonValue]:
    return {renamed.get(name, name): value for name, value in ChainMap(*demo.steps.values()).items()}
