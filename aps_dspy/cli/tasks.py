from aps_dspy.cli.terminal import Switch
from aps_dspy.harness_tasks import PATH, TASKS


def tasks_command(*, path: Switch = False) -> None:
    """List the lm-eval tasks.

    Parameters
    ----------
    path
        Print their folder, for lm_eval's --include_path.
    """
    print(PATH if path else "\n".join(TASKS))
