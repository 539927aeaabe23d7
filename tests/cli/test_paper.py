from pathlib import Path

import pytest

from aps_dspy import GridResults
from aps_dspy.comparison.paper import ROWS, TrainedOnce
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from tests.benchmark_files import data  # noqa: F401
from tests.tables import table

SMALL = "@ --evaluator linear --clusters 2 --prompts-per-cluster 2 --inputs-per-cluster 6"


def compiled_rows(estimate):
    return [line for line in estimate.splitlines() if " on " in line and "mine" in line]


def test_a_dry_run_gives_the_cost_and_the_departures_with_no_call(run, server):
    status, out, err = run(
        f"paper {SMALL} --limit 3 --max-tokens 500 --temperature 0.7 --adapter chat --dry-run"
    )
    assert status == 0 and len(compiled_rows(out)) == 3 and not server.bodies and "GPU" not in err
    for departure in (
        "clusters 2, not 10",
        "inputs per cluster 6, not 10",
        "a linear evaluator",
        "3 test examples of aqua, not 254",
        "training examples of gsm8k, not 7,473",
        "max_tokens 500, not 1000",
        "temperature 0.7, not 0",
        "ChatAdapter",
    ):
        assert departure in out
    assert not Path("paper").exists()


@pytest.mark.filterwarnings("ignore:.*gave no demo")
def test_table_6_alone_is_the_default_and_stands_beside_the_published_scores(run):
    status, out, _ = run(f"paper multiarith {SMALL}")
    page = Path("paper/paper.md").read_text(encoding="utf-8")
    assert status == 0 and out.index("total") < out.index("Table 6") and "Table 2" not in out + page
    assert page.count("\n| ") == 1 + 8 and "clusters 2, not 10" in page
    (naive,) = (line for line in out.splitlines() if line.startswith("Naive Prompt  "))
    assert "90.00" in naive and "58.76" not in naive
    methods = GridResults.load("paper/grid.json")["multiarith"].settings["methods"]
    assert len(methods) == 8 and {method["max_calls"] for method in methods.values()} == {4 + 12 * 5}


def test_a_larger_table_in_the_same_run_folder_pays_only_for_its_new_rows(run, server):
    line = f"paper gsm8k aqua {SMALL} --run-dir replies --ids-only --methods"
    assert run(f"{line} paper")[0] == 0
    paid = len(server.bodies)
    status, out, _ = run(f"{line} paper@1,paper")
    assert status == 0 and len(server.bodies) == paid and "79.14" in out and "63.78" in out
    assert "79.14" not in Path("paper/paper.1.md").read_text(encoding="utf-8")
    assert "What is" not in Path("paper/grid.json").read_text()
    assert "SECRET" not in str(server.bodies)  # AQuA's rationale is only for clustering.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*gave no demo")
def test_every_row_runs(run):
    methods = "no-prompt,fixed,naive,auto-cot,opro,ape,ape-voting,aps,aps@5"
    assert run(f"paper multiarith {SMALL} --tables 2,3,4,6 --methods {methods}")[0] == 0
    assert Path("paper/paper.md").read_text(encoding="utf-8").count("\n| ") == 4 + (4 + 4 + 4 + 9)
    assert set(GridResults.load("paper/grid.json")["multiarith"].by_method) == {
        row.title for row in ROWS.values()
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("svamp", "no benchmark 'svamp'"),
        ("--tables 5", "no table '5'"),
        ("--methods gepa", "no method 'gepa'"),
        ("--tables 2 --methods fixed", "Add 6 to --tables"),
        ("--clusters 0", "clusters"),
        ("--clusters 500", "too few"),
        ("--clusters 1 --prompts-per-cluster 1", "raise --clusters"),
        ("--clusters 1 --prompts-per-cluster 1 --methods no-prompt,aps", "Default APS: max_calls"),
        (
            "--clusters 1 --prompts-per-cluster 1 --inputs-per-cluster 1 --methods auto-cot",
            "raise --clusters",
        ),
        ("--limit 0", "--limit"),
        ("--add-model big=large", "one model"),
    ],
)
def test_mistakes_are_refused_in_one_line(run, server, flags, message):
    status, _, err = run(f"paper @ {flags}")
    assert status == 1 and message in err and err.count("\n") == 1 and not server.bodies


def test_replies_that_the_token_limit_cut_off_are_counted_below_the_table(run, server):
    server.thinking = lambda text: 2000
    status, out, err = run("paper multiarith @ --methods no-prompt")
    assert status == 0 and "cut off replies (4 of No Prompt)" in out and "GPU" not in err


def test_a_page_of_the_users_own_is_not_replaced(run, server):
    Path("paper").mkdir()
    Path("paper/paper.md").write_text("# My paper\n")
    status, _, err = run(f"paper multiarith {SMALL} --methods no-prompt")
    assert status == 1 and "--overwrite" in err and not server.bodies


@pytest.mark.slow
def test_rows_with_one_outcome_table_share_one_trained_evaluator():
    evaluator = TrainedOnce(DEFAULT_ENCODER, epochs=1, weights_dir="weights")
    assert evaluator.fit(table()) is evaluator.fit(table()) is not evaluator.fit(table(), seed=1)
