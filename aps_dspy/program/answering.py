"""Run any program on a list of examples, with the runner's retries, caps and run folder."""

from collections.abc import Sequence

import dspy

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.storage import StrPath
from aps_dspy.inputs.view import inputs_of
from aps_dspy.labelling.cell import Cell, Metric
from aps_dspy.labelling.run_costs import RunCosts
from aps_dspy.labelling.runner import Runner
from aps_dspy.program.selector import PromptSelector
from aps_dspy.spending.ledger import Ledger
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import Estimate, Spend, Stage
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import prepare_as_it_is
from aps_dspy.variants.variant import ORIGINAL

RANKED_SAMPLE = 100  # The inputs that an estimate ranks, to see which variants they would get.


def evaluate(
    program: dspy.Module,
    examples: Sequence[dspy.Example],
    metric: Metric | None = None,
    *,
    run_dir: StrPath | None = None,
    num_threads: int | None = None,
    max_dollars: float | None = None,
    prices: Prices | None = None,
    afresh: bool = False,
    serving: bool = False,
) -> tuple[list[Cell], Spend]:
    """One cell for each example, or for as many as `max_dollars` pays for. A failed request has no score.

    With `afresh`, the replies in `run_dir` resume a run that was interrupted, capped or hit by an outage.
    What a finished run asked is asked again.

    With `serving`, a selector passes over a model that is down, as in any call. Without it the program is
    being measured, so such a fault is waited out or else leaves its input without a score.
    """
    reader = AnswerReader(extractor=getattr(metric, "extractor", None))
    if isinstance(program, PromptSelector):
        reader = program.selection.reader
    with Runner.open(
        metric or (lambda example, prediction: 0),
        reader,
        Ledger(None, max_dollars),
        prices=_with_saved_prices(program, prices),
        run_dir=run_dir,
        afresh=afresh,
        num_threads=num_threads,
        serving=serving,
    ) as runner:
        bindings = Bindings(prepare_as_it_is(program))
        rows = runner.run(bindings, examples, [[ORIGINAL]] * len(examples), title="Answering")
        runner.leave_resumable(has_work_left=len(rows) < len(examples))
    return [row[0] for row in rows], runner.spend


def estimate(
    program: dspy.Module, examples: Sequence[dspy.Example], prices: Prices | None = None
) -> Estimate:
    """What `evaluate` will spend if every vote is cast. It makes no LM call."""
    name, prices = f"answer {len(examples):,} inputs", _with_saved_prices(program, prices)
    if not isinstance(program, PromptSelector):
        return Estimate((RunCosts(Bindings(program), examples, prices).runs(name, len(examples)),))
    costs, k = RunCosts(program.bindings, examples, prices), program.selection.require_policy().k
    sample = examples[:RANKED_SAMPLE]
    shares = [len(range(place, len(examples), len(sample))) for place in range(len(sample))]
    stages = [
        costs.runs("", share, [ranked.variant for ranked in program.rank(**inputs_of(example))[:k]])
        for example, share in zip(sample, shares, strict=True)
    ]
    return Estimate((Stage.total(name + ", at most" * (k > 1), stages),))


def _with_saved_prices(program: dspy.Module, prices: Prices | None) -> Prices:
    saved = program.selection.prices if isinstance(program, PromptSelector) else {}
    return {**saved, **(prices or {})}
