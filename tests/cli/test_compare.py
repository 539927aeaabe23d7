import json
from pathlib import Path

import pytest

from aps_dspy import GridResults, Results
from tests.fakes import examples
from tests.server import KEY, Server


@pytest.fixture
def run(run):
    Path("more.csv").write_text(
        "Question,Gold\n" + "".join(f"{e.question},{e.answer}\n" for e in examples(9, 200))
    )
    return run


@pytest.mark.slow
def test_sources_by_models_with_each_key_at_its_own_address(run, server, monkeypatch):
    monkeypatch.setenv("APS_API_KEY_BIG", "sk-big-0123456789")
    with Server() as other:
        line = f"compare train.csv more.csv @ --methods original --grid-model big=large,api-base={other.url}"
        status, out, _ = run(f"{line} --dry-run")
        assert status == 0 and "more on big" in out and not server.bodies and not other.bodies
        status, out, _ = run(line)
        assert status == 0 and "average" in out
        assert run(f"{line} --run-dir aps-runs/comparison")[0] == 0
        assert len(server.bodies) == len(other.bodies) == 13 + 3
    assert (server.keys, other.keys) == ({f"Bearer {KEY}"}, {"Bearer sk-big-0123456789"})
    results = GridResults.load("comparison/grid.json")
    assert results["more", "big"].settings["models"][0].endswith("large")
    stored = "".join(path.read_text("utf-8") for path in Path("comparison").rglob("*.*"))
    assert "sk-" not in stored and "127.0.0.1" not in stored and not Path("comparison/grid.1.json").exists()

    assert run("compare train.csv more.csv @ --methods original --ids-only")[0] == 0
    assert len(GridResults.load("comparison/grid.1.json").comparisons) == 4
    assert "What is" not in Path("comparison/grid.json").read_text()


@pytest.mark.slow
def test_a_peers_progress_stays_out_of_the_piped_results(run):
    status, out, err = run("compare train.csv --test test.csv @ --methods original,knn")
    assert status == 0 and "knn" in out
    assert "Bootstrapped" in err and "Bootstrapped" not in out


def test_a_saved_selector_and_a_module_are_rows(run):
    assert run("compile train.csv @ --prompts prompts.txt")[0] == 0
    rows = "--methods original --compiled selector.json --compiled mine=tests.fakes:student"
    assert run(f"compare train.csv --test test.csv @ {rows}")[0] == 0
    summaries = Results.load("comparison/results.json").summaries
    assert [(s.method, s.score.mean) for s in summaries] == [("original", 0), ("selector", 1), ("mine", 0)]

    only = "--methods original --compiled ours=selector.json,source=more.csv"
    assert run(f"compare train.csv more.csv @ {only} -o grid")[0] == 0
    ours = GridResults.load("grid/grid.json").table(["ours"]).figures[0]
    assert (ours["train: mean"], ours["more: mean"]) == (None, 1)
    assert "give --adapter plain" in run(f"compare more.csv @ {only} --adapter xml -o other")[2]


def test_a_task_and_a_file_each_take_their_own_flags(run, monkeypatch):
    Path("multiarith").mkdir()
    for split, rows in {"train": examples(), "test": examples(4, start=100)}.items():
        lines = [json.dumps({"question": row.question, "final_ans": row.answer}) for row in rows]
        Path(f"multiarith/{split}.jsonl").write_text("\n".join(lines))
    monkeypatch.setenv("APS_DATA_DIR", str(Path.cwd()))
    flags = "--answer Gold --num-fewshot 0 --methods original --dry-run"
    status, out, error = run(f"compare lm-eval:aps_multiarith more.csv @ {flags}")
    assert status == 0, error
    assert "lm-eval:aps_multiarith on mine" in out and "more on mine" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("train.csv", "given twice"),
        ("absent.csv", "absent.csv"),
        ("more.csv --test test.csv", "once for each source"),
        ("--grid-model big=a --add-model BIG=b", "Two models are named big"),
        ("--grid-model mine", "Two models are named mine"),
        ("--grid-model b,colour=red", "--grid-model takes"),
        ("--grid-model b --price 1 1 --max-dollars 5", "train on b: max_dollars needs a price"),
        ("--compiled original=tests.fakes:student", "Two rows are named original"),
        ("--compiled tests.fakes:student,source=more", "not one of the sources"),
        ("--compiled absent.json", "absent.json"),
        ("more.csv -o .", "table.csv is not a file that APS wrote"),
    ],
)
def test_a_mistake_is_refused_before_any_call(run, server, flags, message):
    Path("table.csv").write_text("mine")
    status, _, error = run(f"compare train.csv {flags} --methods original @")
    assert status == 1 and message in error and not server.bodies


@pytest.mark.slow
def test_compare_holds_out_part_of_a_file(run):
    status, out, _ = run(
        "compare train.csv --prompts prompts.txt --methods no-prompt,fixed,aps,aps@3 --seeds 2 @"
    )
    results = Results.load("comparison/results.json")
    assert status == 0 and results.verdict in out
    assert (results.leader.method, results.overlap, len(results.items)) == ("aps", 0, 13)
    assert Path("comparison/report.html").exists()


def test_compare_gives_the_output_budget_to_aps_alone(run):
    run(
        "compare train.csv --prompts prompts.txt --methods fixed,aps,self-consistency@3 --output-budget 0.5 @"
    )
    methods = json.loads(Path("comparison/results.json").read_text())["settings"]["methods"]
    assert [(method["output_budget"], method["k"]) for method in methods.values()] == [
        (None, 1),
        (0.5, 1),
        (None, 3),
    ]
