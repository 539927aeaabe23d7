"""The class of our tasks."""

from typing import Any

from lm_eval.api.task import ConfigurableTask


class FreshRequestsTask(ConfigurableTask):
    """Builds its requests on every run, even under --cache_requests.

    lm-eval keys that cache by the task's name and the number of shots, so it would send an earlier prompt.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config={name: value for name, value in config.items() if name != "class"})

    def build_all_requests(self, **options: Any) -> None:
        super().build_all_requests(**options | {"cache_requests": False})
