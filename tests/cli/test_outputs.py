"""No command loses a file, and none prints a score that the served model didn't earn."""

import csv
import html
import json
import shutil
import stat
from pathlib import Path

import pytest

from aps_dspy.recipe import SelectorFile
from tests.fakes import examples

COMPILE = "compile train.csv --prompts prompts.txt --price 1 1 @"
COMPARE = "compare train.csv --methods original,no-prompt @"


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def rows_in(name):
    lines = Path(name).read_text(encoding="utf-8-sig").splitlines()
    return list(csv.DictReader(lines) if name.endswith(".csv") else map(json.loads, lines))


@pytest.fixture
def compiled(run, server):
    assert run(COMPILE)[0] == 0
    server.bodies.clear()
    return run


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare results.csv -o . --overwrite @", "this command reads"),
        ("compare train.csv --test results.csv -o . @", "this command reads"),
        ("compare train.csv -o . @", "not a file that APS wrote"),
        ("compile train.csv --valset v.json -o v.json --overwrite @", "this command reads"),
        ("compile train.csv --valset v.json -o link.json @", "this command reads"),
        ("compile train.csv -o v.json @", "not a file that APS wrote"),
        ("show selector.json --html train.csv", "not a file that APS wrote"),
        ("compile train.csv -o outcomes.json --run-dir . @", "run folder needs"),
        ("compile train.csv -o new.json --run-dir new.json @", "run folder needs"),
        ("run selector.json --data test.csv -o journal.jsonl --run-dir . @", "run folder needs"),
        ("compile test.csv @", "compiled on other data"),
        ("run selector.json --data test.csv -o ./test.csv --overwrite @", "this command reads"),
        ("run selector.json --data test.csv -o train.csv @", "not a file that APS wrote"),
        ("compile train.csv -o train.csv/out.json @", "can't be written"),
        ("compare train.csv -o train.csv/out @", "can't be written"),
        ("run selector.json --data test.csv -o train.csv/out.csv @", "can't be written"),
        ("run selector.json --data test.csv --run-dir train.csv @", "train.csv"),
    ],
)
def test_a_bad_output_is_refused_before_the_first_call(compiled, server, line, cause):
    shutil.copy("train.csv", "results.csv")
    Path("v.json").write_text(
        json.dumps([{"Problem": e.question, "Gold": e.answer} for e in examples(12, 50)])
    )
    Path("link.json").symlink_to("v.json")
    before = files()
    status, _, error = compiled(line)
    assert (status, server.bodies) == (1, []) and cause in error.splitlines()[-1]
    assert files() == before


def test_a_compile_in_a_named_folder_reuses_its_replies_and_keeps_the_mode(compiled, server):
    Path("selector.json").chmod(0o600)
    status, out, _ = compiled(f"{COMPILE} --run-dir aps-runs/selector")
    assert status == 0 and "reused" in out and not server.bodies
    assert [path.name for path in Path().glob("*.json")] == ["selector.json"]
    assert stat.S_IMODE(Path("selector.json").stat().st_mode) == 0o600


def test_other_settings_keep_the_earlier_selector_and_overwrite_does_not(compiled):
    earlier = Path("selector.json").read_bytes()
    assert "kept as selector.1.json" in compiled("compile train.csv --method original @")[2]
    assert Path("selector.1.json").read_bytes() == earlier
    assert compiled("compile test.csv --method original --overwrite @")[0] == 0
    assert not Path("selector.2.json").exists()


def test_a_run_folder_keeps_earlier_outcomes_and_a_users_file(compiled, server):
    earlier = Path("aps-runs/selector/outcomes.json").read_bytes()
    Path("other.csv").write_text("Q,A\n" + "".join(f"{e.question},{e.answer}\n" for e in examples(20, 200)))
    assert compiled(COMPILE.replace("train.csv", "other.csv --input Q --answer A --overwrite"))[0] == 0
    assert earlier in files().values()

    server.bodies.clear()
    Path("outcomes.json").write_text("[1]")
    assert compiled(f"{COMPILE} -o new.json --run-dir .")[0] == 1
    assert (Path("outcomes.json").read_text(), server.bodies) == ("[1]", [])


@pytest.mark.parametrize("name", ["full.csv", "full.jsonl"])
def test_a_partial_run_never_replaces_a_complete_one(compiled, server, name):
    line = f"run selector.json --data train.csv -o {name} --max-tokens 20 --threads 1 @"
    assert compiled(line)[0] == compiled(line)[0] == 0
    complete = Path(name).read_bytes()
    assert [path.name for path in Path().glob("full*")] == [name]

    assert "holds 40 answers" in compiled(f"{line} --limit 5")[2]
    assert compiled(f"{line} --max-dollars 0.0004")[0] == 1
    assert 0 < len(rows_in(name.replace(".", ".partial."))) < 40
    server.fault = lambda text: 413 if "of 30 and" in text else None
    assert compiled(line)[0] == 1
    assert Path(name).read_bytes() == complete


def test_answers_to_other_inputs_and_a_users_notes_are_kept(compiled):
    compiled("run selector.json --data train.csv -o out.jsonl @")
    compiled("run selector.json --data test.csv -o out.jsonl @")
    assert (len(rows_in("out.1.jsonl")), len(rows_in("out.jsonl"))) == (40, 6)
    Path("out.jsonl").write_text("".join(json.dumps(r | {"note": "ok"}) + "\n" for r in rows_in("out.jsonl")))
    compiled("run selector.json --data test.csv -o out.jsonl @")
    assert rows_in("out.2.jsonl")[0]["note"] == "ok"


def test_a_comparison_is_replaced_only_by_its_like(run):
    assert run(COMPARE)[0] == run(COMPARE)[0] == 0
    earlier = Path("comparison/results.json").read_bytes()
    assert not Path("comparison/results.1.json").exists()
    assert "on other data" in run(COMPARE.replace("train", "test"))[2]
    assert "holds results for 13" in run(f"{COMPARE} --limit 4")[2]
    assert run("compare train.csv --methods original @")[0] == 0
    assert Path("comparison/results.1.json").read_bytes() == earlier


def test_a_comparison_with_failures_is_written_beside_a_complete_one(run, server):
    assert run(COMPARE)[0] == 0
    complete = Path("comparison/results.json").read_bytes()
    failing = server.answered[0]
    server.fault = lambda text: 413 if text == failing else None
    assert "comparison/partial/report.html" in run(f"{COMPARE} --run-dir new")[2]
    assert Path("comparison/results.json").read_bytes() == complete


def test_a_finished_run_is_asked_afresh_unless_its_folder_is_named(compiled, server):
    line = "run selector.json --data test.csv @"
    assert "Score: 1.000" in compiled(line)[2] and "Score: 1.000" in compiled(f"{line} --run-dir mine")[2]
    server.reply = lambda text: "0"  # Another model, and nothing shows it.
    assert "Score: 0.000" in compiled(line)[2]
    said = compiled(f"{line} --run-dir mine")[2]
    assert "Score: 1.000" in said and "rests on those replies, the oldest from" in said


def test_a_run_that_was_cut_short_resumes(compiled, server):
    line = "run selector.json --data train.csv --max-tokens 20 --threads 1 @"
    assert compiled(f"{line} --max-dollars 0.0004")[0] == 1 and server.bodies
    assert compiled(line)[0] == 0 and len(server.bodies) == 40


def test_a_run_has_an_estimate_and_a_dry_run(compiled, server):
    before = files()
    status, out, _ = compiled("run selector.json --data train.csv -o out.csv --dry-run @")
    assert status == 0 and "answer 40 inputs" in out and "$" in out
    assert (files(), server.bodies) == (before, [])
    _, out, error = compiled("run selector.json --data test.csv @")
    assert "answer 6 inputs" in error and len(list(map(json.loads, out.splitlines()))) == 6


def test_the_reports_page_can_be_written_again(compiled):
    assert (
        compiled("show selector.json --html page.html")[0]
        == compiled("show selector.json --html page.html")[0]
        == 0
    )
    assert SelectorFile("selector.json").saved.report.verdict in html.unescape(Path("page.html").read_text())
