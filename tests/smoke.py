"""Reach into every dependency once. tests/installed.py runs this on an installed copy, in an empty folder.

`python -m tests.smoke` needs the plain install, and `python -m tests.smoke extras` needs every extra.
"""

import contextlib
import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import dspy
import openpyxl
import pyarrow
import pyarrow.parquet

from aps_dspy import APS, LinearEvaluator, PromptSelector, TransformerEvaluator, baselines, local_lm
from aps_dspy.answers import math_match
from aps_dspy.cli import main
from aps_dspy.data import load_benchmark
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from tests.fakes import PROMPTS, accuracy, aps, exact, examples, student
from tests.models.tiny import tiny_model
from tests.server import Server

ROWS = [row.toDict() for row in examples()]


def command(*words):
    """What `aps` prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert not main([str(word) for word in words]), printed.getvalue()
    return printed.getvalue()


def model_flags(server):
    return "--model", "mine", "--api-base", server.url


def write_lines(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def compiles_a_workbook_and_resumes_from_its_run_folder(server):
    book = openpyxl.Workbook()
    for cells in [ROWS[0].keys(), *(row.values() for row in ROWS)]:
        book.active.append(list(cells))
    book.save("data.xlsx")
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    words = "compile", "data.xlsx", "--prompts", "prompts.txt", "--run-dir", "run", *model_flags(server)
    command(*words)
    calls = len(server.bodies)
    command(*words)
    assert len(server.bodies) == calls > 0
    answer = command("run", "selector.json", "What is the product of 6 and 7?", *model_flags(server))
    assert json.loads(answer)["answer"] == "42"


def answers_a_parquet_file(server):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), "data.parquet")
    command("run", "selector.json", "--data", "data.parquet", "-o", "answers.csv", *model_flags(server))
    assert len(Path("answers.csv").read_text().splitlines()) == 1 + len(ROWS)


def compares_on_a_csv_file_and_draws_the_report(server):
    with Path("data.csv").open("w", newline="") as file:
        csv.writer(file).writerows([ROWS[0].keys(), *(row.values() for row in ROWS)])
    command("compare", "data.csv", "--prompts", "prompts.txt", "-o", "compared", *model_flags(server))
    assert "image/svg+xml" in Path("compared/report.html").read_text()


def lists_its_tasks_from_the_installed_script(server):
    script = Path(sys.executable).with_name("aps")
    folder = subprocess.run([script, "tasks", "--path"], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert Path(folder.strip(), "aps_math.yaml").is_file() and "aps_gsm8k" in command("tasks")


def writes_prompts_votes_and_loads_with_the_encoder(server):
    optimizer = APS(metric=exact, k=3, max_calls=300, evaluator=LinearEvaluator(features="embeddings"))
    optimizer.compile(student(), trainset=examples()).save("voting.json")
    program = PromptSelector(student())
    program.load("voting.json")
    assert accuracy(program, examples(6, start=45)) > 0.5


def trains_a_transformer(server):
    evaluator = TransformerEvaluator(DEFAULT_ENCODER, epochs=1, weights_dir="weights")
    optimizer = APS.paper(metric=exact, prompts=PROMPTS, evaluator=evaluator, k=1)
    assert optimizer.compile(student(), trainset=examples(10)).rank(question="What is the sum of 1 and 2?")


def runs_an_embedded_model(server):
    lm = local_lm(tiny_model("tiny"), max_tokens=5)
    questions = ["one?", "and two?"]
    assert dspy.Parallel(disable_progress_bar=True)([(lm, (q,)) for q in questions]) == [*map(lm, questions)]


def reads_a_benchmark_and_its_mathematics(server):
    # `datasets` takes a folder with the name of a hub data set in its place.
    write_lines("ChilleD/MultiArith/train.jsonl", [{"question": "What is 1 + 1?", "final_ans": "2"}])
    assert load_benchmark("multiarith")[0].answer == "2"
    assert math_match(dspy.Example(answer=r"\frac{\sqrt{2}}{2}"), dspy.Prediction(answer=r"$1/\sqrt{2}$"))


def evaluates_with_the_harness(server):
    for split in ("train", "test"):
        write_lines(f"data/gsm8k/{split}.jsonl", [row | {"answer": f"#### {row['answer']}"} for row in ROWS])
    os.environ["APS_DATA_DIR"] = str(Path("data").resolve())
    assert "aps_gsm8k" in command(
        "eval", "selector.json", "--tasks", "aps_gsm8k", "--limit", 4, *model_flags(server)
    )


def labels_through_the_batch_api(server):
    aps(batch_api=True, run_dir="batched").compile(student(), trainset=examples())
    assert server.batches


def runs_miprov2(server):
    program = baselines.MIPROv2(metric=exact, max_calls=300).compile(student(), trainset=examples())
    assert program(question="What is the sum of 1 and 2?").answer


PLAIN = [
    compiles_a_workbook_and_resumes_from_its_run_folder,
    answers_a_parquet_file,
    compares_on_a_csv_file_and_draws_the_report,
    lists_its_tasks_from_the_installed_script,
    writes_prompts_votes_and_loads_with_the_encoder,
    trains_a_transformer,
    runs_an_embedded_model,
    reads_a_benchmark_and_its_mathematics,
]
EXTRAS = [evaluates_with_the_harness, labels_through_the_batch_api, runs_miprov2]

if __name__ == "__main__":
    for check in EXTRAS if "extras" in sys.argv else PLAIN:
        with Server() as running, dspy.context(lm=running.lm()):
            check(running)
        print(f"It {check.__name__.replace('_', ' ')}.")
