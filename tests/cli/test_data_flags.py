"""Users' files from the command line, to the requests that a server gets and the scores of its replies."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import dspy
import pytest

from aps_dspy import APSError
from aps_dspy.cli import main
from aps_dspy.data import Columns, load_file

FILES = Path(__file__).parent.parent / "data" / "files"
TICKETS = "tickets.csv --input subject --input body --answer category"


class Terminal:
    """Runs command lines in which @ stands for the server's flags."""

    def __init__(self, server, capsys):
        self.server, self.capsys = server, capsys

    def __call__(self, line, status=0):
        got = main(shlex.split(line.replace(" @", f" --model mine --api-base {self.server.url}")))
        self.out, self.error = self.capsys.readouterr()
        assert got == status, self.error
        return self

    def compile(self, arguments):
        return self(f"compile {arguments} --method original @")

    def answers(self, arguments, reply):
        """The rows that `aps run` writes when every reply is `reply`."""
        self.server.reply = lambda text: reply
        return [json.loads(line) for line in self(f"run selector.json {arguments} @").out.splitlines()]

    @property
    def sent(self):
        return "\n".join(self.server.answered)


@pytest.fixture
def aps(server, capsys):
    shutil.copytree(FILES, ".", dirs_exist_ok=True)
    return Terminal(server, capsys)


def write(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    ("arguments", "sent", "right", "wrong"),
    [
        ("body_question.json", ["31 jars", "How many"], "22 are left.", "31"),
        ("instruction_and_question.csv", ["in French", "snow"], "Blanc.", "white"),
        ("alpaca.json", ["Add these.", "5, 6"], "It is 11.", "6"),
        ("letter_columns.csv", ["C)fir"], "fir", "A"),
        ("letter_columns.csv --input question", ["C)fir"], "C", "oak"),
        ("choice_columns.csv", ["C)fir"], "C", "B"),
        ("nested_choices.jsonl", ["conifer?", "B)fir"], "The answer is B.", "The answer is A."),
        ("nested_choices.jsonl --input question --answer answerkey", ["B)fir"], "fir", "oak"),
        ("options_on_one_line.jsonl", ["C)fir\nD)ash"], "C", "D"),
        ("inline_options.json", ["(F) fir"], "The answer is (F).", "The answer is (E)."),
        ("index_answers.jsonl --answer-is from-0", ["C)3"], "The answer is C.", "The answer is B."),
        ("null_answer_and_label.jsonl", ["Four trees", "B)fir"], "B", "A"),
        ("answer_lists.jsonl", ["the port"], "East Mere", "Westmere"),
        ("padded_numbers.jsonl --metric number", ["sevens"], "The answer is 42.", "The answer is 4."),
        ("padded_numbers.jsonl --metric text", ["sevens"], "042", "42"),
        ("answers_with_units.jsonl", ["pears"], "The answer is 11.", "The answer is 12."),
        ("one_odd_answer.csv --metric number", ["sevens"], "The answer is 42.", "The answer is 4."),
        ("long_decimals.jsonl", ["a third"], "2/3", "0.6"),
        ("decimal_commas.csv", ["eighths"], "1.125", "1125"),
        (
            TICKETS,
            ["Charged twice", "two payments", "account, billing, delivery"],
            "It is billing.",
            "account",
        ),
        ("chat_input.jsonl", ["The key is in the jar."], "jar", "box"),
        ("chat_messages.jsonl", ["Five plus six?"], "It is 11.", "12"),
        ("headerless.tsv --input 1 --answer 2", ["five plus six"], "It is 11.", "4"),
        ("bigbench_task.json", ["conifer", "B)fir"], "B", "oak"),
        ("squad.json", ["in the jar", "Where is the key?"], "jar", "key"),
    ],
)
def test_a_file_is_sent_whole_and_graded_rightly(aps, arguments, sent, right, wrong):
    """The flags are given once: the selector remembers them."""
    shown = aps.compile(arguments).error
    data = f"--data {arguments.split()[0]} --limit 1"
    assert [aps.answers(data, reply)[0]["score"] for reply in (right, wrong)] == [1, 0]
    assert [part for part in sent if part not in aps.sent] == [] and "{" not in aps.sent
    request = aps.server.answered[-1].splitlines()
    assert all(f"| {line}".strip() in text for line in request for text in (shown, aps.error))


@pytest.mark.parametrize(
    ("arguments", "question"),
    [
        ("index_answers.jsonl", "--answer-is from-0 if it means 'C)3'"),
        ("padded_numbers.jsonl", "--metric number if it is the number 42, or --metric text"),
        ("one_odd_answer.csv", "'N/A' is not. Give --metric number"),
        ("tickets.csv", TICKETS.partition(" ")[2]),
        ("headerless.tsv", "seems to have no header"),
        ("answer_lists.jsonl --metric number", "can't match its answer 'Eastmere'"),
        ("null_answer_and_label.jsonl --answer answer", "has an answer in 'answer'"),
        (f"{TICKETS} --labels billing,other", "can't match its answer 'account'"),
    ],
)
@pytest.mark.parametrize("command", ["compile", "compare"])
def test_it_asks_before_any_call(aps, command, arguments, question):
    assert question in aps(f"{command} {arguments} @", status=1).error and not aps.server.bodies


def test_the_preview_shows_the_metric_the_labels_and_the_rows_left_out(aps):
    Path("a.csv").write_text("text,category\nA,bill\nB,\nC,other\n")
    shown = aps.compile("a.csv --dry-run").error
    assert all(part in shown for part in ("the label metric", "labels:   bill, other\n", "They are left out"))
    assert not aps.server.bodies


def advice_in(refusal):
    """Each set of flags that a refusal says to give."""
    flags = r"--[a-z-]+(?: (?!--|(?:if|to|for|with) )(?:'[^']*'|\S*[^\s,.]))?"
    return re.findall(rf"(?:Give|, or) ({flags}(?: {flags})*)", refusal)


QUESTIONS = {
    "several_intents.jsonl": ("no column named 'answer'", "--answer intents --answer-is set"),
    "several_intents.jsonl --answer intents": ("lists cancel, refund", "--answer-is set"),
    "records.jsonl": ("keys fruit, count", "--answer-is as-typed"),
    "aspect.csv": ("Rows 1 and 2 have the same input", "--input text --input aspect"),
    "accept_reject.jsonl": ("'label' may be part of the question", "--input text --input label"),
    "class_codes.jsonl": ("numbers of the classes", "--answer label_desc"),
    "class_codes.jsonl --answer label": ("numbers of classes", "--metric label"),
    "assertions.csv": ("'icontains:cherry'", "--answer-is as-typed"),
    "class_numbers_in_one_cell.tsv --labels joy,anger,fear": ("row 2.*several items: 5", "--answer-is set"),
    "pairs.json": ("several lists", "--rows train --input 1 --answer 2"),
    "annotation_export.json": ("no column", "--input data.text --answer annotations.result.value.choices"),
    "annotation_export.json --input data.text": ("no column", "--answer annotations.result.value.choices"),
    "headerless.tsv": ("no header", "--input 1 --answer 2"),
    "index_answers.jsonl": ("more than one option", "--answer-is text"),
    "padded_numbers.jsonl": ("leading zero", "--metric number"),
}


@pytest.mark.parametrize("arguments", QUESTIONS)
def test_all_advice_works(aps, arguments):
    cause, first = QUESTIONS[arguments]
    refusal = aps(f"compile {arguments} @", status=1).error
    assert re.search(cause, refusal) and advice_in(refusal)[0] == first
    for flags in advice_in(refusal):
        aps.compile(f"{arguments} {flags} --dry-run")
    assert not aps.server.bodies


@pytest.mark.parametrize("name", ["aspect.csv", "assertions.csv", "annotation_export.json", "pairs.json"])
def test_python_asks_as_the_command_does(aps, name):
    with pytest.raises(APSError) as refusal:
        load_file(name)
    assert aps(f"compile {name} @", status=1).error == f"aps: {refusal.value}\n"


def test_advice_that_would_be_refused_is_not_given(aps):
    write("a.jsonl", [{"utterance": "Wake me up.", "goal_name": "alarm"}, {"goal_name": "weather"}])
    refusal = aps("compile a.jsonl @", status=1).error
    assert not advice_in(refusal) and "Row 2 of a.jsonl has nothing in 'utterance'" in refusal


@pytest.mark.parametrize("flags", ["--answer-is set", "--metric set"])
def test_a_set_is_right_in_any_order_and_only_whole(aps, flags):
    aps.compile(f"several_intents.jsonl --answer intents {flags}")
    replies = ['["refund", "cancel"]', "Refund, cancel", "cancel", "cancel, refund, address"]
    rows = [aps.answers("--data several_intents.jsonl --limit 1", reply)[0] for reply in replies]
    assert [row["score"] for row in rows] == [1, 1, 0, 0]
    assert json.loads(rows[1]["answer"]) == ["cancel", "refund"]
    assert all("address, cancel, refund, reschedule" in text for text in aps.server.answered)


def test_sets_are_optimized(aps):
    tags = [["red"], ["red", "big"], ["big"], []]
    write(
        "a.jsonl",
        [{"text": f"Toy {n * n} is {' '.join(tags[n % 4])}.", "tags": tags[n % 4]} for n in range(40)],
    )
    aps.server.reply = lambda text: json.dumps(re.findall("red|big", text.rpartition("Toy")[2])[::-1])
    aps("compile a.jsonl --answer tags --answer-is set --no-prompts --max-calls 200 @")
    rows = aps.answers("--data a.jsonl --limit 4", "[]")
    assert [row["score"] for row in rows] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("name", "column"), [("several_intents.jsonl", "intents"), ("records.jsonl", "answer")]
)
def test_the_exact_json_is_right_where_answers_are_kept_as_typed(aps, name, column):
    rows = [json.loads(line) for line in Path(name).read_text().splitlines()]
    aps.compile(f"{name} --answer {column} --answer-is as-typed")
    aps.server.reply = lambda text: next(json.dumps(row[column]) for row in rows if row["text"] in text)
    assert f"Score: 1.000 on {len(rows)} inputs" in aps(f"run selector.json --data {name} @").error
    examples = load_file(name, Columns(answer=column, answer_is="as-typed"))
    assert [json.loads(example.answer) for example in examples] == [row[column] for row in rows]


def test_sets_of_class_numbers_are_counted_as_in_training(aps):
    Path("a.tsv").write_text("text\tlabel\nA\t1,2\nB\t3\nC\t2\n")
    Path("b.tsv").write_text("text\tlabel\nD\t1\n")
    aps.compile("a.tsv --labels joy,anger,fear --answer-is set")
    assert aps.answers("--data b.tsv", "joy")[0]["score"] == 1


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.csv", "question,answer\nCafé?,thé\n".encode("latin-1"), "--encoding latin-1"),
        ("a.csv", 'question,answer\n"Café" or?,thé\n'.encode(), "--no-quotes"),
        ("a.json", b'{"x": [["?", "th\\u00e9"]], "y": [["?", "no"]]}', "--rows x --input 1 --answer 2"),
    ],
)
def test_a_selector_remembers_how_to_open_its_file(aps, name, content, flags):
    Path(name).write_bytes(content)
    assert aps.compile(f"{name} {flags}").answers(f"--data {name}", "thé")[0]["score"] == 1


def test_padded_answers_to_mathematics_are_numbers(aps):
    write("aime.jsonl", [{"problem": "Find $n + 1$.", "solution": "It is plain to see.", "answer": "025"}])
    assert "ignored:  solution" in aps.compile("aime.jsonl").error
    assert aps.answers("--data aime.jsonl", r"So $\boxed{25}$.")[0]["score"] == 1


def test_a_classifier_keeps_the_users_column_names(aps):
    aps.compile(TICKETS)
    assert "subject, body" in aps("run selector.json 'Charged twice' @", status=1).error
    (row,) = aps.answers("""'{"subject": "Refund", "body": "Please."}'""", "That is about billing.")
    assert (row["subject"], row["body"], row["category"], row["answer"]) == (
        "Refund",
        "Please.",
        "billing",
        "billing",
    )
    assert "account, billing, delivery" in aps.server.answered[-1]

    Path("new.csv").write_text("id,body,subject,category\n7,No box came.,Lost,\n")
    aps.answers("--data new.csv -o out.csv", "**Delivery**")
    (row,) = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert (row["id"], row["subject"], row["category"]) == ("7", "Lost", "delivery")
    assert aps.server.answered[-1].startswith("Lost\n")


def test_a_column_with_one_of_our_names_is_kept(aps):
    row = {"prompt": "Two sixes?", "answer": "12", "status": "open", "score": "9", "data_score": "8"}
    write("a.jsonl", [row])
    (out,) = aps.compile("a.jsonl").answers("--data a.jsonl", "It is 11.")
    assert (out["answer"], out["status"], out["score"]) == ("11", "ok", 0)
    kept = ("data_prompt", "data_answer", "data_status", "data_data_score", "data_score")
    assert [out[name] for name in kept] == list(row.values())


def test_serving_does_not_import_the_synthetic_workload():
    code = "import sys, aps_dspy.cli.selector_commands; sys.exit('aps_dspy.data.synthetic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0


def test_the_synthetic_workload_is_graded_without_thoughts(aps):
    aps.compile("synthetic")
    (row,) = aps.answers("--data synthetic --limit 1", "?")
    (row,) = aps.answers(
        "--data synthetic --limit 1", f"<think>\nLyon is in France.\n</think>\n{row['gold']}"
    )
    assert row["score"] == 1


def test_numbered_classes_are_sent_by_name(aps):
    write("sst.jsonl", [{"sentence": f"Film {n}.", "label": 1 - n % 2} for n in range(4)])
    aps.compile("sst.jsonl --labels bad,good")
    assert [row["score"] for row in aps.answers("--data sst.jsonl", "It is good.")] == [1, 0, 1, 0]
    assert "bad, good" in aps.sent


def test_a_label_that_training_never_saw_counts_as_wrong(aps):
    aps.compile(TICKETS)
    Path("new.csv").write_text("subject,body,category\nRefund,Please.,billing\nHello,Nice shop.,praise\n")
    assert [row["score"] for row in aps.answers("--data new.csv", "billing")] == [1, 0]
    assert "can't match its answer 'praise'" in aps.error


def test_typed_options_are_lettered_as_in_training(aps):
    aps.compile("letter_columns.csv")
    typed = json.dumps({"question": "Red?", "A": "sky", "B": "ruby", "C": "leaf", "D": "snow"})
    assert aps.answers(f"'{typed}'", "ruby")[0]["answer"] == "B"
    assert (
        aps.answers("""'{"question": "Red?", "options": ["A)sky", "B)ruby"]}'""", "ruby")[0]["answer"] == "B"
    )


def test_a_selector_from_the_first_release_reads_its_columns_in_its_order(aps):
    shutil.copy(FILES / "selector_version_1.json", "selector.json")
    Path("old.csv").write_text('Body,Question,choices,Gold\nFour trees.,Conifer?,"[""oak"", ""fir""]",fir\n')
    assert aps.answers("--data old.csv", "B")[0]["score"] == 1
    assert aps.sent == "Four trees.\n\nInput_2:\nConifer?\n\nOptions:\nA)oak\nB)fir"


def one_input():
    return dspy.Predict("query -> verdict")


def two_inputs():
    return dspy.Predict("passage, question -> verdict")


@pytest.mark.parametrize("program", ["one_input", "two_inputs"])
def test_a_users_program_loses_no_text(aps, program):
    flags = f"--program {__name__}:{program} --adapter plain"
    aps.compile(f"null_answer_and_label.jsonl {flags}")
    assert aps.answers(f"--data null_answer_and_label.jsonl {flags}", "fir")[0]["score"] == 1
    assert all(part in aps.sent for part in ("Four trees", "conifer?", "B)fir"))


def whole_list(gold, pred, trace=None):
    return json.loads(gold.answer) == json.loads(pred.answer)


def test_a_users_metric_gets_the_answer_as_typed(aps):
    metric = f"--metric {__name__}:whole_list"
    aps.compile(f"answer_lists.jsonl {metric}")
    assert aps.answers(f"--data answer_lists.jsonl {metric}", '["Eastmere", "East Mere"]')[0]["score"] == 1


def test_a_files_text_cannot_act_on_the_terminal(aps):
    write("a.jsonl", [{"question": "\x1b[2Jhi", "answer": "x\x07", "\x1b[31m": 1}])
    shown = aps.compile("a.jsonl --dry-run").error
    assert "\\x1b[2Jhi" in shown and "\x1b" not in shown and "\x07" not in shown


def test_letters_without_options_are_asked_about(aps):
    Path("a.csv").write_text("question,left,right,answer\nConifer?,oak,fir,B\nAcorns?,oak,fir,A\n")
    assert "--options left --options right" in aps("compile a.csv @", status=1).error
    assert "| B)fir" in aps.compile("a.csv --options left,right").error


def test_a_later_file_may_leave_an_input_empty(aps):
    aps.compile("alpaca.json")
    write("new.jsonl", [{"instruction": "Add 5 and 6.", "input": ""}])
    assert aps.answers("--data new.jsonl", "It is 11.")[0]["output"] == "11"


@pytest.mark.parametrize("command", ["compile", "compare --methods original,aps"])
def test_a_classifier_is_optimized_and_always_told_its_labels(aps, command):
    things = {"billing": "payment", "delivery": "parcel"}
    rows = [
        {"subject": f"Case {n}", "body": f"My {thing} {n * n} is lost.", "category": label}
        for n in range(15)
        for label, thing in things.items()
    ]
    write("a.jsonl", rows)
    Path("prompts.txt").write_text("Sort the ticket.\n")
    aps.server.reply = lambda text: "It is billing." if "payment" in text[-60:] else "Not billing: delivery."
    aps(f"{command} a.jsonl --input subject --input body --prompts prompts.txt --max-calls 200 @")
    assert "the label metric" in aps.error and aps.server.answered
    assert all(text.count("Answer with one of: billing, delivery") == 1 for text in aps.server.answered)


def test_the_request_is_shown_as_the_adapter_lays_it_out(aps):
    shown = aps.compile("alpaca.json --adapter xml --dry-run").error
    assert (
        "  | [system]\n  | Your input fields" in shown
        and "  | [user]\n  | <question>\n  | Add these." in shown
    )
