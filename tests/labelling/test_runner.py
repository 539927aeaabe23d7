import random
from pathlib import Path

import dspy
import pytest
from dspy.lm15 import ContextLengthError, RateLimitError, ServerError

from aps_dspy import APSError
from tests.fakes import ADD, Engine, Model, TwoSteps, accuracy, aps, exact, examples, lm_of, rankings, student


def test_the_cap_holds_with_threads_two_predictors_format_retries_and_throttling(engine):
    rng, model = random.Random(0), Model()

    def reply(text):
        if (draw := rng.random()) < 0.1:
            raise RateLimitError("slow down")
        return "Just prose." if draw < 0.3 and "JSON object" not in text else model(text)

    engine.reply = reply
    program = aps(max_calls=100, num_threads=8).compile(TwoSteps(), trainset=examples())
    assert 85 < program.report.calls == len(engine.requests) <= 100


def test_the_cap_counts_a_metrics_own_judge(engine):
    judge = Engine(lambda text: "yes")
    other = lm_of(judge)
    program = aps(metric=lambda e, p: other("Right?") and exact(e, p), max_calls=100).compile(
        student(), trainset=examples()
    )
    assert 90 < len(judge.requests) + len(engine.requests) == program.report.calls <= 100


def test_cache_hits_count_as_calls_keep_their_tokens_and_cost_nothing(tmp_path):
    engine, before = Engine(), dspy.cache
    dspy.configure_cache(enable_disk_cache=False)
    try:
        with dspy.context(lm=lm_of(engine, cache=True)):
            first, second = (
                aps(prices={"fake/model": (1, 2)}).compile(student(), trainset=examples()).report
                for _ in "12"
            )
    finally:
        dspy.cache = before
    assert len(engine.requests) == second.calls == second.spend.reused_calls == 120
    assert second.assessment == first.assessment and second.assessment.selector.output_tokens > 0
    assert second.spend.paid_dollars == 0 < first.spend.paid_dollars


def test_a_rerun_after_a_crash_pays_only_for_what_is_missing(engine):
    optimizer = aps(prompts=None, max_calls=150, run_dir="run", num_threads=1)
    clean = aps(prompts=None, max_calls=150, num_threads=1).compile(student(), trainset=examples(60))
    model, engine.texts = Model(), []

    def crash(text):
        if len(engine.texts) == 70:
            raise KeyboardInterrupt
        return model(text)

    engine.reply = crash
    with pytest.raises(KeyboardInterrupt):
        optimizer.compile(student(), trainset=examples(60))
    resumed = optimizer.compile(student(), trainset=examples(60))
    assert len(engine.texts) == clean.report.calls + 1
    assert rankings(resumed) == rankings(clean) and resumed.report.spend.reused_calls == 69


def test_nothing_stale_is_reused(engine):
    def paid(program=None, rows=None, **settings):
        engine.requests.clear()
        result = aps(run_dir="run", **settings).compile(program or student(), trainset=rows or examples(10))
        return len(engine.requests), result.report.assessment.informative_inputs

    assert [paid(), paid()] == [(30, 10), (0, 10)]
    assert paid(metric=lambda *_: 1) == (0, 0)
    assert paid(rows=[row.copy(answer="?").with_inputs("question") for row in examples(10)]) == (0, 0)
    assert paid(rows=examples(10, start=2)) == (6, 10)
    assert paid(dspy.Predict(dspy.Signature("question -> answer", "Be kind."))) == (30, 10)
    assert (
        paid(task_model=lm_of(engine, "fake/other"))
        == paid(task_model=lm_of(engine, temperature=0.3))
        == (30, 10)
    )


@pytest.mark.parametrize(
    ("error", "score"),
    [(ServerError("down"), 1), (RateLimitError("wait"), 1), (ContextLengthError("too long"), 35 / 40)],
)
def test_a_passing_fault_is_missing_and_a_refusal_is_wrong(engine, error, score):
    model = Model()

    def reply(text):
        if ADD in text and "sum of 1" in text:
            raise error
        return model(text)

    class Forgiving(dspy.Module):
        def __init__(self):
            self.solve = student()

        def forward(self, question):
            try:
                return self.solve(question=question)
            except dspy.LMServerError:
                return dspy.Prediction(answer="no idea")

    engine.reply = reply
    for _ in range(2):
        report = aps(run_dir="run").compile(Forgiving(), trainset=examples()).report
        assert (report.spend.failed, report.assessment.selector.score.mean) == (5, score)


def test_replies_in_the_wrong_format_or_cut_off_are_counted_apart(engine):
    model = Model()
    engine.reply = lambda text: (model(text), "length") if "with care" in text else "Only prose."
    with dspy.context(lm=lm_of(engine, max_tokens=5)):
        report = aps().compile(student(), trainset=examples()).report
    assert (report.spend.bad_format, report.spend.cut_off, report.spend.failed) == (40, 80, 0)
    assert report.assessment.original.score.mean == 0


@pytest.mark.parametrize(("result", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: None, APSError)])
def test_a_broken_metric_stops_the_run_at_once_and_wastes_no_reply(engine, result, error):
    with pytest.raises(error):
        aps(metric=lambda *_: result(), run_dir="run").compile(student(), trainset=examples())
    assert len(engine.requests) <= 8
    assert accuracy(aps(run_dir="run").compile(student(), trainset=examples()), examples(2, 99)) == 1
    assert len(engine.requests) == 120 + 2


def test_a_second_run_on_the_same_folder_is_refused(engine):
    def metric(example, prediction):
        with pytest.raises(APSError, match="Another run is using"):
            aps(run_dir="run").compile(student(), trainset=examples(2))
        return exact(example, prediction)

    assert aps(metric=metric, run_dir="run").compile(student(), trainset=examples(2)).report.calls == 6


def test_a_torn_line_costs_one_call(engine):
    aps(run_dir="run").compile(student(), trainset=examples())
    journal = Path("run/journal.jsonl")
    journal.write_bytes(journal.read_bytes()[:-20])
    for _ in range(2):
        aps(run_dir="run").compile(student(), trainset=examples())
        assert len(engine.requests) == 121
