import csv
import json
from pathlib import Path

import dspy
import pytest

from aps_dspy import PlainAdapter
from aps_dspy.recipe import SelectorFile
from tests.fakes import ADD, aps, examples, student
from tests.server import KEY


def test_compile_show_and_run(run, server):
    status, out, _ = run("compile train.csv --prompts prompts.txt --dry-run --price 1 2 @")
    assert status == 0 and "$" in out and not server.bodies
    status, out, _ = run("compile train.csv --prompts prompts.txt @")
    report = SelectorFile("selector.json").saved.report
    assert status == 0 and report.gain_claimed and out.index("total") < out.index(report.verdict)
    assert server.keys == {f"Bearer {KEY}"} and server.bodies[0]["temperature"] == 0
    assert not any(
        KEY in path.read_text() or server.url in path.read_text() for path in Path().rglob("*.json*")
    )

    assert str(report) in run("show selector.json")[1]
    assert ADD in run("show selector.json 'What is the sum of 1 and 2?'")[1].splitlines()[0]
    assert "Give --api-base" in run("run selector.json 'sum of 1 and 2'")[2]
    line = json.loads(run(f"run selector.json 'What is the sum of 1 and 2?' --api-base {server.url}")[1])
    assert (line["answer"], line["prompt"], line["calls"]) == ("3", ADD, 1)
    assert "Score: 1.000 on 6 inputs" in run("run selector.json --data test.csv @")[2]


def test_exported_csv_holds_no_live_formula(run, server):
    run("compile train.csv --method original @")
    server.reply = lambda text: "=HYPERLINK(1)"
    assert run("run selector.json --data test.csv -o out.csv @")[0] == 0
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["reply"] == "'=HYPERLINK(1)"


def test_a_selector_from_python_needs_its_program(run, engine):
    aps().compile(student(), trainset=examples()).save("mine.json")
    assert "--program module:name" in run("run mine.json hello @")[2]
    assert "Score: 1.000" in run("run mine.json --data test.csv --program tests.fakes:student @")[2]


def test_a_limit_for_short_answers_does_not_reach_the_prompt_model(run, server):
    run("compile train.csv --prompt-model writer --max-tokens 20 --max-calls 60 @")
    assert {(body["model"], body["max_tokens"]) for body in server.bodies} == {("mine", 20), ("writer", 1000)}


def test_a_file_cannot_name_an_address(run):
    run("compile train.csv --method original @")
    state = json.loads(Path("selector.json").read_text())
    state["selection"]["recipe"] |= {"needs_address": False, "model": "huggingface/http://127.0.0.1:9/v1"}
    Path("selector.json").write_text(json.dumps(state))
    assert "holds an address" in run("run selector.json hello")[2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compile nothing.csv @", "no file nothing.csv"),
        ("compile train.csv --answer result @", "no column named 'result'"),
        ("compile train.csv --max-calls 5 @", "smallest that works"),
        ("compile train.csv --max-calls many @", "--max-calls"),
        ("compile train.csv --method magic @", "Choose from: aps"),
        ("compile train.csv --method knn @", "can't be saved"),
        ("compile train.csv --method opro -k 3 @", "has no --k"),
        ("compile train.csv --program nowhere:thing @", "can't be imported"),
        ("compile train.csv -o out.pkl @", ".json"),
        ("compile train.csv --max-dollars 1 @", "needs a price"),
        ("compare train.csv --max-dollars 1 @", "needs a price"),
        ("show train.csv", "not JSON"),
        ("show absent.json", "absent.json"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_a_mistake_gets_one_line(run, server, line, cause):
    status, _, error = run(line)
    assert status == 1 and cause in error.splitlines()[-1] and "Traceback" not in error and not server.bodies


def test_a_wrong_key_is_named_and_hidden(run, server):
    server.fault = lambda text: 401
    status, _, error = run("compile train.csv --prompts prompts.txt @")
    assert status == 1 and "[hidden]" in error and KEY not in error


def test_codes_stay_as_typed_and_the_columns_are_remembered(run, server):
    Path("codes.csv").write_text("Agent;Nummer\nBond;007\nSeven;7\n")
    server.reply = lambda text: "007"
    assert "text metric" in run("compile codes.csv --input agent --answer nummer --method original @")[2]
    rows = map(json.loads, run("run selector.json --data codes.csv @")[1].splitlines())
    assert [(row["answer"], row["score"]) for row in rows] == [("007", 1), ("007", 0)]


def test_a_selector_from_the_command_line_loads_in_python(run, server):
    run("compile train.csv --prompts prompts.txt @")
    with dspy.context(
        lm=dspy.LM("hosted_vllm/mine", api_base=server.url, api_key=KEY, cache=False), adapter=PlainAdapter()
    ):
        assert SelectorFile("selector.json").load()(question="What is the sum of 1 and 2?").answer == "3"
