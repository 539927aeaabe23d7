"""Run any program on a list of examples, with the runner's retries and journal."""

from collections.abc import Sequence

import dspy

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.storage import StrPath
from aps_dspy.labelling.cell import Cell, Metric, adapted
from aps_dspy.labelling.runner import Runner
from aps_dspy.program.selector import PromptSelector
from aps_dspy.spending.journal import journal_in
from aps_dspy.spending.ledger import Ledger
from aps_dspy.spending.meter import Meter
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import Spend
from aps_dspy.variants.applying import prepare


def evaluate(
    program: dspy.Module,
    examples: Sequence[dspy.Example],
    metric: Metric | None = None,
    *,
    run_dir: StrPath | None = None,
    num_threads: int | None = None,
    max_dollars: float | None = None,
    prices: Prices | None = None,
) -> tuple[list[Cell], Spend]:
    """One cell for each example, or for as many as `max_dollars` pays for. A failed request has no score."""
    reader = AnswerReader(extractor=getattr(metric, "extractor", None))
    if isinstance(program, PromptSelector):
        reader = program.selection.reader
    with journal_in(run_dir) as journal:
        meter = Meter(Ledger(None, max_dollars), journal, prices)
        score = adapted(metric or (lambda example, prediction: 0))
        runner = Runner(meter, score, reader, num_threads or dspy.settings.num_threads)
        rows = runner.run(prepare(program), examples, [[""]] * len(examples), title="Answering")
    return [row[0] for row in rows], meter.ledger.spend
