"""How a compile spends toward its aim: which models get the proposals, and which inputs serve what end."""

from collections.abc import Sequence

from aps_dspy.optimizer.certify import with_inputs_set_aside
from aps_dspy.optimizer.no_labels import with_placeholders
from aps_dspy.optimizer.plan import ANSWERING_SHARE, TESTING_SHARE
from aps_dspy.proposers.local import has_closed_answers
from aps_dspy.proposers.task import Task
from aps_dspy.selection import Strategy
from aps_dspy.variants.variant import Variant


def hosts_for(task: Task, strategy: Strategy, local: bool | None) -> Sequence[str | None]:
    """The models that get prompts and examples. None is the student's own, which usually comes first.

    If the aim is to spend less than some model does, those that are cheaper get them, the cheapest first.
    """
    keys = [None, *task.bindings.models]
    against_original = bool(strategy.max_loss) or strategy.agreement
    if not (against_original or strategy.budget):
        return keys
    dollars = {key: task.costs.runs("", 1, [Variant(model=key)]).dollars or 0 for key in keys}
    dear = dollars[None] if against_original else max(dollars.values())
    by_price = sorted(keys, key=dollars.__getitem__)
    if cheaper := [key for key in by_price if dollars[key] < dear]:
        return cheaper if against_original or (strategy.budget or 0) < 1 else by_price
    # On the original's own model a prompt can only shorten the reply, where a classifier saves the call.
    has_classes = local or (local is None and (strategy.agreement or has_closed_answers(task)))
    return [] if against_original and has_classes else keys


def with_inputs_divided(task: Task, strategy: Strategy, rivals: int) -> Task:
    """The inputs that the original can label if there is no metric, with some set aside under `max_loss`.

    `rivals` is how many variants besides the original may have to answer one input.
    """
    runs, paid = task.runs, rivals + 1
    if strategy.agreement:  # A dollar cap ends the answers by what they really cost.
        runs = task.max_calls // task.costs.calls_per_run
        task = with_placeholders(task, int(runs * (ANSWERING_SHARE if rivals else 1)))
        runs, paid = runs - len(task.trainset), rivals
    if strategy.max_loss:
        task = with_inputs_set_aside(task, int(TESTING_SHARE * runs / paid) if paid else len(task.trainset))
    return task
