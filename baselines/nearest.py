"""Methods that only look up the training examples nearest each input. None makes a call to compile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.baselines.peer import Peer
from aps_dspy.baselines.untrained import Original
from aps_dspy.inputs.encoder import DEFAULT_ENCODER, embed
from aps_dspy.inputs.view import InputView
from aps_dspy.labelling.runner import Runner
from aps_dspy.optimizer.method import Optimized
from aps_dspy.proposers.examples import MAX_DEMOS, pool_of, why_no_labels, with_labels
from aps_dspy.proposers.task import Task
from aps_dspy.selection import Policy
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.demo_pool import DemoPool
from aps_dspy.variants.predictor import current_call, prepare_as_it_is
from aps_dspy.variants.variant import Demos, Variant


@dataclass(kw_only=True, eq=False)
class NearestExamples(Original):
    """Control: always show the `count` nearest training examples, the nearest last."""

    count: int = 8
    encoder: str = DEFAULT_ENCODER

    def stages(self, task: Task) -> Sequence[Stage]:
        if reason := why_no_labels(task.student, task.trainset):
            needs = "needs a student of one predictor, and labelled examples"
            raise APSError(f"{type(self).__name__} {needs}, but {reason}.")
        return ()

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        bindings = task.bindings.with_demos("labels", self.pool(task))
        return Optimized(Policy.fixed(self.dearest_variants(task)), bindings=bindings)

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        return [Variant(demos=Demos(count=self.count))]

    def pool(self, task: Task) -> DemoPool:
        demonstrations = with_labels(task.student, task.trainset, partly=True)
        return pool_of(demonstrations, task.bindings.view, self.encoder, clusters=1, seed=self.seed)


@dataclass(kw_only=True, eq=False)
class NearestAnswer(NearestExamples):
    """Control: return the nearest training example's answer, and call no model.

    A method that scores below this has paid a model to do worse than copying.
    """

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        copier = prepare_as_it_is(CopyNearest(self.pool(task), task.bindings.view))
        bindings = replace(task.bindings, programs={"nearest answer": copier})
        return Optimized(Policy.fixed([Variant(program="nearest answer")]), bindings=bindings)

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        return []


class CopyNearest(dspy.Module):
    """Answers with the outputs of the nearest demo."""

    def __init__(self, pool: DemoPool, view: InputView) -> None:
        super().__init__()
        self.pool, self.view = pool, view

    def __getstate__(self) -> dict[str, Any]:
        """As plain data, so that a pickle names no class of ours but this one."""
        return super().__getstate__() | {
            name: vars(self)[name].model_dump(mode="json") for name in ("pool", "view")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.pool, self.view = DemoPool.model_validate(self.pool), InputView.model_validate(self.view)

    def forward(self, **inputs: Any) -> dspy.Prediction:
        call = current_call()
        hidden = call.scoring.twins if call and call.scoring else ()  # A scored input can't copy itself.
        (demo,) = self.pool.choose(Demos(count=1), self.view.text(inputs), hidden) or self.pool.demos[:1]
        (step,) = demo.steps.values()
        # The metric may read an answer under the predictor's name for it, or under the examples'.
        given = {*inputs, *(own for own, name in self.pool.renamed.items() if name in inputs)}
        fields = step | self.pool.fields_of(demo)
        return dspy.Prediction(**{name: value for name, value in fields.items() if name not in given})


@dataclass(kw_only=True, eq=False)
class KNNFewShot(Peer):
    """DSPy's KNNFewShot. It shows its examples with their gold answers, so an input takes one call."""

    count: int = 8
    encoder: str = DEFAULT_ENCODER

    def stages(self, task: Task) -> Sequence[Stage]:
        super().stages(task)
        return ()

    def run_optimizer(
        self, student: dspy.Module, teacher: dspy.Module | None, task: Task, runner: Runner
    ) -> dspy.Module:
        optimizer = dspy.KNNFewShot(
            k=self.count,
            trainset=task.trainset[:MAX_DEMOS],
            vectorizer=dspy.Embedder(partial(embed, encoder=self.encoder), caching=False),
            max_bootstrapped_demos=0,
            max_labeled_demos=self.count,
        )
        return optimizer.compile(student, teacher=teacher, **self.options)

    def dearest_variants(self, task: Task) -> Sequence[Variant]:
        return [Variant(demos=Demos(count=self.count))]
