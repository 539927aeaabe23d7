"""Find out that an evaluator can't work before any call is paid for."""

from collections.abc import Sequence

import numpy as np
from pydantic import TypeAdapter

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.evaluators.base import AnyScorer, Evaluator, Scorer, is_built_in
from aps_dspy.evaluators.transformer import TransformerEvaluator
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.variants.variant import Variant, as_variant

TRIAL_INPUTS = 24
TRIAL_PROMPTS = ("", "Be brief.", "Think step by step.")


def check_evaluator(evaluator: Evaluator, variants: Sequence[Variant | str] = ()) -> None:
    """Raise `APSError` if `evaluator` could not be fitted, used or saved.

    A user's own is tried on a small invented table, with `variants` for columns if they are known already.
    """
    if not isinstance(evaluator, Evaluator):
        raise APSError(f"evaluator must be an Evaluator, such as LinearEvaluator(), not {evaluator!r}.")
    require_count("The evaluator's folds", evaluator.folds)
    evaluator.check()
    if is_built_in(type(evaluator)) or isinstance(evaluator, TransformerEvaluator):  # That is slow to train.
        return
    try:
        _try_out(evaluator, _invented_table(variants if len(variants) > 1 else TRIAL_PROMPTS))
    except Exception as error:  # It is the user's code, and may raise anything.
        cause = error if isinstance(error, APSError) else repr(error)
        raise APSError(f"{type(evaluator).__name__} failed on a small trial table: {cause}") from error


def _invented_table(variants: Sequence[Variant | str]) -> OutcomeTable:
    columns = range(len(variants))
    inputs = [f"What is {i} plus {i % 5}?" for i in range(TRIAL_INPUTS)]
    rows = [[Outcome(float(i % len(columns) == j)) for j in columns] for i in range(TRIAL_INPUTS)]
    return OutcomeTable(inputs, rows=rows, variants=list(map(as_variant, variants)))


def _try_out(evaluator: Evaluator, table: OutcomeTable) -> None:
    scorer = evaluator.learn(table, 0).scorer
    if not isinstance(scorer, Scorer):
        raise APSError(f"fit must return an aps_dspy.evaluators.Scorer, not a {type(scorer).__name__}.")
    scores = scorer.score(table.inputs)
    if not isinstance(scores, np.ndarray) or scores.shape != table.scores.shape:
        raise APSError("score must return an array with a row for each text and a column for each variant.")
    if not np.isfinite(scores).all():
        raise APSError("score must return finite numbers.")
    if scorer.width != len(table.variants):
        raise APSError("width must be the number of variants.")
    stored = TypeAdapter[Scorer](AnyScorer)
    again = stored.validate_json(stored.dump_json(scorer)) if scorer.kind else None
    if type(again) is not type(scorer):
        raise APSError(
            f'{type(scorer).__name__} needs a kind of its own to be saved: add kind: str = "mine".'
        )
