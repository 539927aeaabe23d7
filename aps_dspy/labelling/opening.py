"""Set up a runner from the user's settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import dspy

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.storage import StrPath
from aps_dspy.inputs.groups import InputGroups
from aps_dspy.labelling.batch import BatchRunner
from aps_dspy.labelling.cell import Metric, adapted
from aps_dspy.labelling.probe import is_probing
from aps_dspy.labelling.runner import Runner
from aps_dspy.labelling.score_check import ScoreCheck
from aps_dspy.spending.faults import Stop
from aps_dspy.spending.journal import journal_in
from aps_dspy.spending.ledger import Ledger
from aps_dspy.spending.meter import Meter
from aps_dspy.spending.prices import Prices


@contextmanager
def open_runner(
    metric: Metric,
    reader: AnswerReader,
    *,
    groups: InputGroups | None = None,
    max_calls: int | None = None,
    max_dollars: float | None = None,
    prices: Prices | None = None,
    run_dir: StrPath | None = None,
    num_threads: int | None = None,
    batch_api: bool = False,
    afresh: bool = False,
    needs_scores: bool = True,
    serving: bool = False,
) -> Iterator[Runner]:
    """The run folder is held against other processes until the block ends.

    With `afresh`, kept replies only resume an interrupted run. With `needs_scores`, a run ends early if
    nothing scores.
    """
    if is_probing():  # A metric that compiles or evaluates would make real calls during an estimate.
        raise Stop
    with journal_in(run_dir, afresh) as journal:
        meter = Meter(Ledger(max_calls, max_dollars), journal, prices)
        kind = BatchRunner if batch_api else Runner
        threads = num_threads or dspy.settings.num_threads
        score_check = ScoreCheck() if needs_scores else None
        yield kind(meter, adapted(metric), reader, threads, groups, score_check, serving)
