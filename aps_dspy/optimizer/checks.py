"""What APS refuses before its first call: a model with no price where one is needed, and an unfit teacher."""

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.labelling.batch import check_batch
from aps_dspy.labelling.cell import adapted
from aps_dspy.labelling.lm_references import References
from aps_dspy.optimizer.method import Method
from aps_dspy.optimizer.task import Task
from aps_dspy.spending.billing import require_prices
from aps_dspy.variants.bindings import Programs


def check_budget_prices(task: Task, programs: Programs | None) -> None:
    """A program may also reach a model in its own code, as with `dspy.context(lm=...)`."""
    reached = [lm for program in (programs or {}).values() for lm in References.of(program).lms]
    lms = [*task.bindings.lms, *(lm for lm in reached if lm is not dspy.settings.lm)]
    if len({lm.model for lm in lms}) > 1:
        require_prices(lms, task.costs.prices, "A budget over several models")


def check_teacher(task: Task, method: Method) -> None:
    """Its calls are capped and batched as the student's are, so it must meet the same conditions."""
    teacher = task.teacher_costs.bindings
    if method.max_dollars:
        require_prices(teacher.lms, task.costs.prices, "max_dollars")
    if method.batch_api:
        try:
            check_batch(teacher, task.trainset[0], adapted(method.metric), has_run_dir=True)
        except APSError as error:
            raise APSError(f"The teacher would run in a batch too, and {error}") from None
