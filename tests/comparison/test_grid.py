import csv
import json
import statistics
from functools import partial
from pathlib import Path

import dspy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aps_dspy import APSError, Comparison, DataSet, Grid, GridResults, PromptSelector, Results
from aps_dspy.base.note import Note
from aps_dspy.baselines import Original
from aps_dspy.comparison.grid_results import subfolder
from tests.comparison.scored import scored_by_seed
from tests.fakes import ADD, MULTIPLY, Engine, aps, exact, examples, formatted, lm_of, solve, student


def same(example, prediction):
    return exact(example, prediction)


def data_set(start=0, metric=exact, **settings):
    rows = {"trainset": examples(12, start), "testset": examples(6, start + 50)}
    return DataSet(**{"student": student(), "metric": metric, **rows} | settings)


def able():
    return Engine(lambda text: formatted(text, solve(f"{ADD} {MULTIPLY} {text}")))


def told():
    return dspy.Predict(dspy.Signature("question -> answer", ADD))


def test_a_grid_runs_each_data_set_on_each_model_and_resumes(engine):
    big = able()
    grid = Grid(
        data={"a": data_set(), "b": data_set(100, same, methods={"told": told()})},
        methods={"original": Original},
        models={"small": dspy.settings.lm, "big": lm_of(big, "fake/big")},
        seeds=(0, 1),
        run_dir="run",
    )
    assert grid.estimate().calls == 2 * (2 * 2 * 6 + 6) and not engine.requests and not Path("run").exists()
    results = grid.run()
    means = {
        (row["model"], row["method"]): [row["a: mean"], row["b: mean"]] for row in results.table().figures
    }
    assert means == {
        ("small", "original"): [0, 0],
        ("small", "told"): [None, 0.5],
        ("big", "original"): [1, 1],
        ("big", "told"): [None, 1],
    }
    assert results["b", "big"].settings["models"] == ["fake/big"] and len(big.requests) == 18
    with pytest.raises(KeyError, match="small"):
        results["a"]

    grid.data = {"c": data_set(200), **grid.data}
    assert "reused from an earlier run" in str(grid.run()) and len(big.requests) == 18 + 6


def test_one_cap_covers_the_grid_and_the_next_run_goes_on(server):
    lm, data = server.lm(max_tokens=20), {name: data_set(100 * n) for n, name in enumerate("abc")}
    grid = partial(Grid, methods={"original": Original}, models={"m": lm}, prices={"m": (100, 100)})
    grid(data={"a": data["a"]}).run()
    one = server.billed(100, 100)
    with pytest.raises(APSError, match="c on m: .*reached max_dollars"):
        grid(data=data, max_dollars=2.9 * one, run_dir="run").run()
    assert server.billed(100, 100) - one <= 2.9 * one
    grid(data=data, max_dollars=2.9 * one, run_dir="run").run()
    assert len(server.bodies) == 6 + 18


def pinned():
    program = student()
    program.set_lm(lm_of(Engine()))
    return program


@pytest.mark.parametrize(
    ("last", "settings", "message"),
    [
        ({"testset": []}, {}, "last on one: The test set is empty"),
        ({"methods": {"APS": aps(max_calls=2)}}, {}, "too small"),
        ({"methods": {"mine": dspy.Predict("text -> answer")}}, {}, "mine takes the input 'text'"),
        ({"metric": same}, {"methods": {"ready": Original(metric=exact)}}, "another metric"),
        ({"student": pinned()}, {}, "LM of its own"),
        ({}, {"max_dollars": 1, "prices": {"one": (1, 1)}}, "on two: max_dollars needs a price"),
        ({}, {"methods": {"bare": dspy.LabeledFewShot()}}, "Wrap bare"),
        ({}, {"models": {"one\ntwo": lm_of(Engine())}}, "can't be a name"),
        ({}, {"data": [1]}, "must be a dict"),
    ],
)
def test_every_refusal_comes_before_the_first_call(engine, last, settings, message):
    usual = {
        "data": {"first": data_set(), "last": data_set(**last)},
        "methods": {"original": Original},
        "models": {"one": dspy.settings.lm, "two": lm_of(engine, "fake/two")},
    }
    with pytest.raises(APSError, match=message):
        Grid(**usual | settings).run()
    assert not engine.requests


def test_a_compiled_program_is_a_row_that_is_tested_once(engine):
    aps().compile(student(), trainset=examples()).save("selector.json")
    selector, leaky, test = PromptSelector(student()), told(), examples(6, 50)
    selector.load("selector.json")
    leaky.demos = test[:2]
    engine.texts.clear()
    rows = {"selector": selector, "original": Original(metric=exact), "leaky": leaky}
    comparison = Comparison(methods=rows, metric=exact, seeds=(0, 1), prices={"fake/model": (1, 2)})
    assert comparison.estimate(student(), trainset=examples(), testset=test).calls == 4 * 6
    results = comparison.run(student(), trainset=examples(), testset=test)
    assert [(s.by_seed, s.compile_calls) for s in results.summaries] == [([1], 120), ([0, 0], 0), ([0.5], 0)]
    assert len(engine.texts) == 3 * 6 and results.priced
    assert "leaky: 2 of the 6 test inputs are among its examples" in str(results)
    results.without_text().write("out")
    assert ADD not in Path("out/results.json").read_text()


def test_the_spread_is_over_seeds_and_twins_count_once():
    first = scored_by_seed([0, 0, 0, 1], a=[[1, 1, 1, 0], [1, 1, 1, 1], [0, 0, 0, 0]], once=[[1, 1, 1, 1]])
    second = scored_by_seed(a=[[1, 0], [0, 0], [1, 1]], once=[[1, 0]])
    results = GridResults.of({("x", "m"): first, ("y", "m"): second})
    a, once = results.table().figures
    assert (a["x: mean"], a["x: sd"]) == (0.5, statistics.stdev([0.5, 1, 0]))
    assert (a["average"], a["average sd"]) == (0.5, 0)  # What a seed gains on one, it loses on the other.
    assert (once["x: sd"], once["average"], once["average sd"]) == (None, 0.75, None)
    assert "50.0 ± 50.0" in str(results) and "x on m: 2 distinct test inputs" in str(results)


def test_more_seeds_or_columns_do_not_make_a_gap_significant():
    def is_beaten(columns, wins, seeds=1):
        results = scored_by_seed(a=[[1] * 20] * seeds, b=[[0] * wins + [1] * (20 - wins)] * seeds)
        table = GridResults.of({(str(n), "m"): results for n in range(columns)}).table()
        return table.figures[1]["0: significantly below the best"]

    assert is_beaten(1, wins=6) and not is_beaten(2, wins=6) and not is_beaten(1, wins=5, seeds=5)


def test_scores_on_other_scales_are_not_averaged_and_failures_are_no_zeros():
    results = GridResults.of(
        {("x", "m"): scored_by_seed(a=[[7, 9]], b=[[None] * 2]), ("y", "m"): scored_by_seed(a=[[1, 0]])}
    )
    a, b = results.table().figures
    assert a["average"] is b["x: mean"] is b["y: mean"] is None
    assert "average" not in str(results) and "2 failed requests" in str(results)
    with pytest.raises(APSError, match="some of: a, b"):
        results.table(["c"])


def test_users_text_stays_text_in_every_format():
    method, name = r"[a]_1 & \input{x} 5%|", "=../<b>#"
    one = scored_by_seed(**{"plain": [[1] * 9] * 2, method: [[0] * 9] * 2})
    results = GridResults.of({(name, "m"): one, ("method", "m"): one})
    results.write("out")
    latex, markdown = (Path("out", file).read_text("utf-8") for file in ("table.tex", "table.md"))
    assert r"{[}a]\_1 \& \textbackslash{}input\{x\} 5\%\textbar{} & 0.0$^\dagger$ $\pm$ 0.0" in latex
    assert r"\textbf{100.0}" in latex and r"\[a\]\_1 \& \\input{x} 5%\|" in markdown and "<b>" not in markdown
    header, plain, _ = csv.reader(Path("out/table.csv").read_text("utf-8-sig").splitlines())
    assert (header[2], plain[2]) == (f"'{name}: mean", "1.0")
    assert len(list(Path("out").glob("*/m/report.html"))) == 2

    stored = json.loads(Path("out/grid.json").read_text())
    assert (stored["format"], stored["entries"][0]["results"]["format"]) == ("aps-grid", "aps-results")
    assert str(GridResults.load("out/grid.json")) == str(results)
    Path("out/table.csv").write_text("mine")
    with pytest.raises(APSError, match="table.csv is not a file that APS wrote"):
        results.write("out")


@given(st.text(min_size=1), st.text(min_size=1))
def test_names_get_folders_of_their_own_inside_the_grids(one, other):
    first, second = subfolder(one, "m"), subfolder(other, "m")
    assert len(first.parts) == 2 and "." not in str(first)
    assert (str(first).casefold() == str(second).casefold()) == (one == other)


def test_without_models_a_student_keeps_its_own(engine):
    program = student()
    program.set_lm(lm_of(able(), "fake/own"))
    results = Grid(data={"a": data_set(student=program)}, methods={"original": Original}).run()
    assert results["a", "fake/own"].leader.score.mean == 1 and not engine.requests


def test_the_table_leaves_out_routine_notes_and_each_comparison_keeps_them():
    one = scored_by_seed(
        a=[[1]], notes=["The cap was reached.", Note("Two variants were dropped.", "routine")]
    )
    results = GridResults.from_json(GridResults.of({("x", "m"): one}).without_text().to_json())
    assert "cap was reached" in str(results) and "dropped" not in str(results)
    assert "dropped" in str(results["x"])


def test_the_routine_notes_of_version_2_are_still_known():
    notes = ["The cap was reached.", "Dropped as hopeless after their first inputs: big."]
    results = Results.from_json(scored_by_seed(a=[[1]], notes=notes).to_json() | {"version": 2})
    assert [(note, note.kind) for note in results.trials[0].notes] == [
        (notes[0], "caveat"),
        (notes[1], "routine"),
    ]
