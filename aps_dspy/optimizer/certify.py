"""`max_loss`: set inputs aside before anything learns, and test the frozen policies on them afterwards."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Floats
from aps_dspy.inputs.encoder import clip
from aps_dspy.optimizer.run_folder import COMPILE_AGAIN, StoredOutcomes
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.proposers.task import Task
from aps_dspy.report.guarantee import Disagreement, Guarantee
from aps_dspy.selection import Policy, Replay, Strategy, Training, replay
from aps_dspy.selection.cost_model import costs_in
from aps_dspy.selection.loss_limit import CONFIDENCE, Contender, fewest_rows, last_to_pass
from aps_dspy.selection.replay import play_on
from aps_dspy.selection.voting import ScoreRange
from aps_dspy.variants.variant import Variant

SET_ASIDE = 1 / 3  # Of the distinct inputs.
SHOWN_DIFFERENCES, SHOWN_CHARACTERS = 20, 300


def with_inputs_set_aside(task: Task, most: int) -> Task:
    """The task with a validation set, which is taken from its training set if it has none.

    Inputs that the log repeats are kept for training. One mistake on such an input would cost much of the
    traffic, and count only once in a test.
    """
    if task.valset:
        return task
    groups = list(dict.fromkeys(map(task.groups.group_id, task.trainset)))
    groups.sort(key=lambda group: -task.groups.uses[group])
    aside = set(groups[len(groups) - min(int(SET_ASIDE * len(groups)), most) :])
    tested = [example for example in task.trainset[: len(groups)] if task.groups.group_id(example) in aside]
    trained = [example for example in task.trainset if task.groups.group_id(example) not in aside]
    return replace(task, trainset=trained, valset=tested)


def stored_rows_to_test(
    stored: StoredOutcomes, variants: Sequence[Variant], seed: int
) -> tuple[OutcomeTable, OutcomeTable]:
    """For `fit`: the rows to learn from, and those that nothing has learned from."""
    if tested := stored.tested:
        variants = [variant for variant in variants if tested.with_variants([variant]).was_run.all()]
        return stored.table.with_variants(variants), tested.with_variants(variants)
    if set(variants) - set(stored.own):
        raise APSError(f"max_loss needs inputs that no variant has learned from. {COMPILE_AGAIN}")
    table = stored.table.with_variants(variants)
    count = len(table.distinct)
    aside = np.random.default_rng(seed).permutation(count)[table.groups] < int(SET_ASIDE * count)
    return table.take(np.flatnonzero(~aside)), table.take(np.flatnonzero(aside))


def untested_notes(wanted: Sequence[Variant], table: OutcomeTable) -> Iterator[str]:
    """Names the variants that `stored_rows_to_test` had to leave out."""
    if names := [variant.name for variant in wanted if variant not in table.variants]:
        yield f"Left out, for not having run on every held-out input: {', '.join(names)}. {COMPILE_AGAIN}"


def tested_policy(
    strategy: Strategy, training: Training, outcomes_for: Callable[[list[Policy]], OutcomeTable | None]
) -> tuple[Policy, OutcomeTable | None, Guarantee | None]:
    """The policy, the held-out outcomes that `outcomes_for` gave, and under `max_loss` what those show."""
    if not strategy.max_loss:
        policy = strategy.policy(training)
        return policy, outcomes_for([policy]), None
    ladder = strategy.ladder(training)
    tested = outcomes_for([one.policy for one in ladder])
    policy, guarantee = _certify(strategy, training, ladder, tested)
    return policy, tested, guarantee


def _certify(
    strategy: Strategy, training: Training, ladder: Sequence[Contender], tested: OutcomeTable | None
) -> tuple[Policy, Guarantee]:
    """The cheapest of the ladder to pass, or else the original, with what that shows."""
    max_loss, original = strategy.max_loss, training.table.original
    assert max_loss is not None and original is not None
    tested = tested and tested.take(tested.distinct[~np.isnan(tested.scores[tested.distinct, original])])
    if not (tested and tested.inputs):
        tested = None
    scores = [table.scores.ravel() for table in (training.table, tested) if table]
    span = ScoreRange.of(np.concatenate([[0, 1], *scores])).span

    def losses(one: Contender) -> Floats:
        found = tested.scores[:, original] - replay(one.policy, tested).scores if tested else np.empty(0)
        return found[~np.isnan(found)]

    guarantee = Guarantee(
        max_loss=max_loss,
        confidence=CONFIDENCE,
        passed=False,
        rows=len(tested.inputs) if tested else 0,
        agreement=strategy.agreement,
    )
    if not (tested and (best := last_to_pass(ladder, map(losses, ladder), max_loss, span))):
        needed = ladder[0].rows_needed(losses(ladder[0]), max_loss, span) if ladder else None
        fewest = fewest_rows(max_loss, span)
        needed = needed or (fewest if guarantee.rows < fewest else None)
        more_rows = needed and max(needed - guarantee.rows, 1)
        return strategy.finished(training.original_alone, training), guarantee.changed(more_rows=more_rows)

    ours, theirs = replay(best.policy, tested), Replay.of_variant(original, tested)
    costs = [costs_in(runs, training.unit or "tokens")[ours.known].sum() for runs in (ours, theirs)]
    seconds = [
        play_on(best.policy, tested).total(tested.seconds)[ours.known].mean(),
        tested.seconds[ours.known, original].mean(),
    ]
    guarantee = guarantee.changed(
        passed=True,
        rows=int(ours.known.sum()),
        loss=float(losses(best).mean()),
        share=float(costs[0] / (costs[1] or 1)),
        differences=_differences(best.policy, tested, ours),
    )
    if not np.isnan(seconds).any():
        guarantee = guarantee.changed(seconds=float(seconds[0]), original_seconds=float(seconds[1]))
    return strategy.finished(best.policy, training), guarantee


def _differences(policy: Policy, tested: OutcomeTable, ours: Replay) -> tuple[Disagreement, ...]:
    original, returned, found = tested.original or 0, play_on(policy, tested).returned, []
    for row in np.flatnonzero(ours.known):
        answers = tested.answers[row][original], tested.answers[row][returned[row]]
        if answers[0] != answers[1]:
            shown = [answer and clip(answer, SHOWN_CHARACTERS) for answer in answers]
            found.append(Disagreement(clip(tested.inputs[row], SHOWN_CHARACTERS), *shown))
    return tuple(found[:SHOWN_DIFFERENCES])
