"""Compile each method under each seed, and run every result on the same test inputs."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeAlias

import dspy

from aps_dspy.base.storage import StrPath
from aps_dspy.comparison.candidates import candidates_in_words, heat_map
from aps_dspy.comparison.compiled import compile_spend, compiled_notes
from aps_dspy.comparison.provenance import data_record, described, program_record, versions
from aps_dspy.comparison.records import Item, Trial
from aps_dspy.comparison.results import Results
from aps_dspy.evaluators import check_evaluator
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.view import as_text, input_text, inputs_of
from aps_dspy.labelling.cell import Metric
from aps_dspy.optimizer.aps import APS
from aps_dspy.optimizer.method import Method
from aps_dspy.optimizer.run_folder import StoredOutcomes
from aps_dspy.outcomes.outcome import Outcome, worst_score
from aps_dspy.program.answering import evaluate
from aps_dspy.program.selector import PromptSelector
from aps_dspy.spending.journal import journal_in, timestamp
from aps_dspy.spending.ledger import shared_dollar_cap
from aps_dspy.spending.prices import Prices
from aps_dspy.variants.student import output_names

MAX_TEXT = 4000  # Characters that the results keep of an input or a reply.
MAX_ANSWER = 200

Row: TypeAlias = Method | dspy.Module  # An optimizer, or a program that is compiled already.


@dataclass(frozen=True, kw_only=True)
class PreparedComparison:
    """What `Comparison.prepare` returns: a comparison with its data, checked and ready to `run`."""

    estimate: Estimate
    rows: Mapping[str, Row]
    student: dspy.Module
    train: list[dspy.Example]
    test: list[dspy.Example]
    ids: Sequence[str] | None
    metric: Metric
    seeds: Sequence[int]
    run_dir: StrPath | None
    max_dollars: float | None
    prices: Prices | None
    progress: Callable[[str], object]

    def run(self) -> Results:
        """Make the calls. Replies that the run folder has are not paid for again."""
        self.check_evaluators()
        with shared_dollar_cap(self.max_dollars):
            return self.run_checked()

    def check_evaluators(self) -> None:
        """The one check that an estimate leaves out, because it may load a model."""
        for row in self.rows.values():
            if isinstance(row, APS):
                check_evaluator(row.evaluator, ["", *(row.prompts or ())])

    def run_checked(self) -> Results:
        """`run` without its check and its cap, for a grid, which has one of each for all its comparisons."""
        started = timestamp(datetime.now(UTC))
        with journal_in(self.run_dir) as journal:
            has_earlier_run = bool(journal and journal.has_reusable_entries)
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* training examples ")  # The estimate has warned once.
            trials = self._trials(self.run_dir or scratch)
        groups = InputGroups(self.train + self.test, output_names(self.student))
        trained = set(map(groups.group_id, self.train))
        return Results(
            settings=self._settings(),
            versions=versions(),
            overlap=sum(groups.group_id(example) in trained for example in self.test),
            items=_items(self.test, self.ids, groups),
            trials=_on_one_scale(trials),
            notes=_reuse_notes(trials, started) if has_earlier_run else [],
        )

    def _trials(self, run_dir: StrPath) -> list[Trial]:
        trials: list[Trial] = []
        for seed in self.seeds:
            for name, row in self.rows.items():
                if isinstance(row, Method):
                    # The page shows one heat map, of the first seed.
                    wants_map = seed == self.seeds[0] and not any(trial.heat_map for trial in trials)
                    trials.append(self._compile(name, replace(row, seed=seed, run_dir=run_dir), wants_map))
                elif seed == self.seeds[0]:  # No seed changes it, so more trials would feign a spread of 0.
                    self.progress(name)
                    trial = self._test(name, seed, row, run_dir, self.prices)
                    trials.append(trial.model_copy(update={"notes": compiled_notes(row, self.test)}))
        return trials

    def _compile(self, name: str, method: Method, wants_map: bool) -> Trial:
        self.progress(f"{name}, seed {method.seed}")
        program = method.compile(self.student, trainset=self.train)
        if (report := program.report) and report.sample:  # The results must not keep it.
            self.progress(f"Nothing scored under {name}. Here is one run.\n{report.sample}")
        assert method.run_dir
        trial = self._test(name, method.seed, program, method.run_dir, method.prices, method.num_threads)
        if not (wants_map and isinstance(method, APS) and trial.verdict):
            return trial
        table = StoredOutcomes.from_run(method.run_dir).table
        return trial.model_copy(update={"heat_map": heat_map(table, method.database.encoder, method.seed)})

    def _test(
        self,
        name: str,
        seed: int,
        program: dspy.Module,
        run_dir: StrPath,
        prices: Prices | None,
        num_threads: int | None = None,
    ) -> Trial:
        cells, answering = evaluate(
            program, self.test, self.metric, run_dir=run_dir, num_threads=num_threads, prices=prices
        )
        report = program.report if isinstance(program, PromptSelector) else None
        return Trial(
            method=name,
            seed=seed,
            compile=compile_spend(program),
            answering=answering,
            verdict=report.verdict if report and report.assessment else None,
            notes=list(report.notes) if report else [],
            prompts=candidates_in_words(program, self.student),
            demos=sum(len(predictor.demos) for predictor in program.predictors()),
            outcomes=[_clipped(cell.outcome) for cell in cells],
            replies=[clip(cell.reply, MAX_TEXT) for cell in cells],
        )

    def _settings(self) -> dict[str, Any]:
        lms = self._lms()
        return {
            "models": sorted({lm.model for lm in lms}),
            "lms": described(lms),
            "adapter": described(dspy.settings.adapter or "DSPy's default"),
            "program": program_record(self.student),
            "metric": described(self.metric),
            "seeds": list(self.seeds),
            "train": data_record(self.train),
            "test": data_record(self.test),
            "methods": {
                # A compiled program's instructions may quote the data, so they go with its trial.
                name: described(row) if isinstance(row, Method) else {"class": type(row).__name__}
                for name, row in self.rows.items()
            },
        }

    def _lms(self) -> list[dspy.BaseLM]:
        programs = [self.student]
        lms: list[dspy.BaseLM] = []
        for row in self.rows.values():
            if isinstance(row, APS):
                programs += [p for p in (row.programs or {}).values() if isinstance(p, dspy.Module)]
                lms += (row.models or {}).values()
            elif isinstance(row, PromptSelector):
                lms += row.bindings.lms
            elif isinstance(row, dspy.Module):
                programs.append(row)
        own = [predictor.lm or dspy.settings.lm for program in programs for predictor in program.predictors()]
        return list(dict.fromkeys(filter(None, own + lms)))


def _on_one_scale(trials: list[Trial]) -> list[Trial]:
    """A run with no prediction gets the same score under every method."""
    worst = worst_score(outcome for trial in trials for outcome in trial.outcomes)
    return [t.model_copy(update={"outcomes": [o.floored(worst) for o in t.outcomes]}) for t in trials]


def _reuse_notes(trials: list[Trial], started: str) -> list[str]:
    """Methods also share replies within one run. Only those from before it could be out of date."""
    spends = [spend for trial in trials for spend in (trial.compile, trial.answering) if spend]
    earlier = [spend.reused_since for spend in spends if spend.reused_since and spend.reused_since <= started]
    if not earlier:
        return []
    return [
        f"These results rest on replies reused from an earlier run, the oldest from {min(earlier)}. "
        "To ask afresh, use a new run folder."
    ]


def _items(test: list[dspy.Example], ids: Sequence[str] | None, groups: InputGroups) -> list[Item]:
    # A group's id is a hash of an input, which could be guessed. Published results get a plain number.
    numbers: dict[str, int] = {}
    return [
        Item(
            id=str(name),
            input=clip(input_text(inputs_of(example)), MAX_TEXT),
            gold=clip(as_text(example.get("answer", example.labels())), MAX_TEXT),
            group=numbers.setdefault(groups.group_id(example), len(numbers)),
        )
        for name, example in zip(range(len(test)) if ids is None else ids, test, strict=True)
    ]


def _clipped(outcome: Outcome) -> Outcome:
    return replace(outcome, answer=outcome.answer and clip(outcome.answer, MAX_ANSWER))
