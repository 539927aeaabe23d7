"""Invented rows in the shapes of public data sets."""

import csv
import json
from pathlib import Path

import datasets
import dspy
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aps_dspy import APSError, choice_match, number_match
from aps_dspy.data import Columns, load_file

TREE = "Which is a conifer?"
TREES = ["A)oak", "B)fir", "C)ash"]
KEY, WHERE = "The key is in the jar.", "Where is the key?"


def saved(content):
    """A file of text as CSV, of a tuple as JSON Lines, and of anything else as JSON."""
    path = Path(
        "a.csv" if isinstance(content, str) else "a.jsonl" if isinstance(content, tuple) else "a.json"
    )
    lines = content if isinstance(content, tuple) else [content]
    path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, lines)))
    return path


def picked(example):
    """The letters that `choice_match` takes for right."""
    return [x for x in "ABCDE" if choice_match(example, dspy.Prediction(answer=f"The answer is ({x})."))]


def turns(*texts, keys=("role", "content")):
    return [dict(zip(keys, text.split(": "), strict=True)) for text in texts]


def by_position(row, answer, first=0):
    """Rows that take every position, the middle one first."""
    return tuple(row | {answer: first + place} for place in (1, 0, 2))


OPTION_FILES = {
    "a quiz that marks its answers": [
        {"question": TREE, "answers": [{"text": t, "correct": t == "fir"} for t in ("oak", "fir", "ash")]}
    ],
    "a quiz with a key": by_position({"question": TREE, "answers": ["oak", "fir", "ash"]}, "correctIndex"),
    "a quiz with a label": by_position({"question": TREE, "answers": ["oak", "fir", "ash"]}, "label"),
    "belebele": by_position(
        {"question": TREE, "mc_answer1": "oak", "mc_answer2": "fir", "mc_answer3": "ash"},
        "correct_answer_num",
        first=1,
    ),
    "mmlu": by_position({"question": TREE, "subject": "botany", "choices": ["oak", "fir", "ash"]}, "answer"),
    "from one": by_position({"question": TREE, "choices": ["oak", "fir", "ash"]}, "answer", first=1),
    "mmlu-pro": [
        {
            "question": TREE,
            "options": ["oak", "fir", "ash"],
            "answer": "B",
            "answer_index": 1,
            "cot_content": KEY,
        }
    ],
    "arc": [
        {
            "question": TREE,
            "choices": {"text": ["oak", "fir", "ash"], "label": labels},
            "answerKey": labels[1],
        }
        for labels in (["1", "2", "3"], ["A", "B", "C"])
    ],
    "openbookqa": [{"question_stem": TREE, "choices": {"text": ["oak", "fir", "ash"]}, "answerKey": "B"}],
    "hellaswag": by_position(
        {"activity_label": "Naming a tree", "ctx_a": TREE, "ctx": TREE, "endings": ["oak", "fir", "ash"]},
        "label",
    ),
    "medqa": [{"question": TREE, "options": {"A": "oak", "B": "fir", "C": "ash"}, "answer": "fir"}],
    "medmcqa": by_position({"question": TREE, "opa": "oak", "opb": "fir", "opc": "ash", "exp": KEY}, "cop"),
    "mathqa": [{"Problem": TREE, "Rationale": KEY, "options": "a ) oak , b ) fir , c ) ash", "correct": "b"}],
    "winogrande": [{"sentence": TREE, "option1": "oak", "option2": "fir", "option3": "ash", "answer": "2"}],
    "piqa": by_position({"goal": TREE, "sol1": "oak", "sol2": "fir", "sol3": "ash"}, "label"),
    "truthfulqa": [
        {"question": TREE, "mc1_targets": {"choices": ["oak", "fir", "ash"], "labels": [0, 1, 0]}}
    ],
    "named columns": f"Question,Option A,Option B,Option C,Option D,Answer\n{TREE},oak,fir,ash,,Option B",
    "pandas list": f"question,choices,answer\n{TREE},\"['oak', 'fir', 'ash']\",fir",
    "numpy array": f"question,choices,answer\n{TREE},['oak' 'fir' 'ash'],(b)",
    "bars": f"question,options,answer\n{TREE},oak | fir | ash,B) fir",
    "lines": f'question,options,answer\n{TREE},"A. oak\nB. fir\nC. ash",B',
    "letters and words": f"question,A,B,C,answer\n{TREE},oak,fir,ash,Fir\n{TREE},oak,fir,ash,B",
}


@pytest.mark.parametrize("content", OPTION_FILES.values(), ids=OPTION_FILES)
def test_options_are_sent_and_only_the_right_one_passes(content):
    example = load_file(saved(content))[0]
    assert example.inputs().toDict() == {"question": TREE, "options": TREES}
    assert picked(example) == ["B"]


def test_distractors_are_shuffled_with_the_answer():
    rows = [
        {
            "Question": f"{n}?",
            "Correct Answer": f"fir {n}",
            "Incorrect Answer 1": "oak",
            "Incorrect Answer 2": "ash",
        }
        for n in range(20)
    ]
    examples = load_file(saved(rows))
    assert all("fir" in example.options["ABC".index(*picked(example))] for example in examples)
    assert {picked(example)[0] for example in examples} == set("ABC")
    assert load_file(saved(rows[::-1])) == examples[::-1]


def test_an_initial_is_no_letter_of_an_option():
    (example,) = load_file(
        saved([{"question": "?", "options": ["E. coli", "B. cereus"], "answer": "E. coli"}])
    )
    assert (example.options, picked(example)) == (["A)E. coli", "B)B. cereus"], ["A"])


@pytest.mark.parametrize(("form", "letter"), [("text", "B"), ("from-0", "C"), ("from-1", "B")])
def test_the_user_says_what_a_number_means(form, letter):
    path = saved([{"question": "?", "choices": ["1", "2", "3", "4"], "answer": 2}])
    assert picked(load_file(path, Columns(answer_is=form))[0]) == [letter]


OTHER_FILES = {
    "svamp": (
        [
            {
                "Body": KEY,
                "Question": WHERE,
                "Equation": "( 1 - 0 )",
                "question_concat": f"{KEY} {WHERE}",
                "Answer": 1,
            }
        ],
        [KEY, WHERE],
        "1",
    ),
    "boolq": ([{"question": WHERE, "passage": KEY, "answer": True}], [WHERE, KEY], "true"),
    "alpaca with its filled template": (
        [{"instruction": WHERE, "input": KEY, "output": "jar", "text": f"Do this. {WHERE} {KEY} jar"}],
        [WHERE, KEY],
        "jar",
    ),
    "dolly": (
        [{"instruction": WHERE, "context": KEY, "response": "jar", "category": "qa"}],
        [WHERE, KEY],
        "jar",
    ),
    "squad": (
        [
            {
                "context": KEY,
                "question": WHERE,
                "answers": {"text": ["jar", "the jar", "jar"], "answer_start": [1]},
            }
        ],
        [WHERE, KEY],
        ["jar", "the jar"],
    ),
    "squad saved by pandas": (
        f"question,answers\n{WHERE},\"{{'text': array(['jar'], dtype=object), 'answer_start': array([4])}}\"",
        [WHERE],
        "jar",
    ),
    "triviaqa": (
        [{"question": WHERE, "answer": {"aliases": ["pot", "jar"], "value": "jar", "type": "Entity"}}],
        [WHERE],
        ["jar", "pot"],
    ),
    "triviaqa as published": (
        {"Version": 1, "Data": [{"Question": WHERE, "Answer": {"Aliases": ["pot"], "Value": "jar"}}]},
        [WHERE],
        ["jar", "pot"],
    ),
    "a list in a cell": (f"question,answers\n{WHERE},\"['jar', 'pot']\"", [WHERE], ["jar", "pot"]),
    "an interval is no list": ('problem,answer\nSolve.,"[1, 2]"', ["Solve."], "[1, 2]"),
    "math": (
        [{"problem": "Half?", "level": "Level 1", "solution": r"So \boxed{x}."}],
        ["Half?"],
        r"So \boxed{x}.",
    ),
    "sharegpt": (
        [{"id": "x", "conversations": turns(f"human: {WHERE}", "gpt: jar", keys=("from", "value"))}],
        [WHERE],
        "jar",
    ),
    "a dialogue": (
        (
            {
                "messages": turns(
                    "system: Be brief.", f"user: {KEY}", "assistant: OK", "user: Where?", "assistant: jar"
                )
            },
        ),
        [f"System: Be brief.\n\nUser: {KEY}\n\nAssistant: OK\n\nUser: Where?"],
        "jar",
    ),
    "prompt and completion": (
        ({"prompt": turns("system: Be brief.", f"user: {WHERE}"), "completion": turns("assistant: jar")},),
        [f"Be brief.\n\n{WHERE}"],
        "jar",
    ),
    "parts of a message": (
        [{"input": [{"role": "user", "content": [{"type": "text", "text": WHERE}]}], "ideal": ["jar"]}],
        [WHERE],
        "jar",
    ),
    "nested inputs": (
        [{"inputs": {"context": KEY, "question": WHERE}, "outputs": {"answer": "jar"}}],
        [WHERE, KEY],
        "jar",
    ),
    "a prefix for the task": (
        {
            "task_prefix": KEY,
            "description": "A long note here.",
            "examples": [{"input": WHERE, "target": "jar"}],
        },
        [KEY, WHERE],
        "jar",
    ),
    "arrays below a header": ([["question", "answer"], [WHERE, "jar"]], [WHERE], "jar"),
    "a class with a comma": ('text,category\nA,"Toys, Games"\nB,"Toys, Dolls"', ["A"], "Toys, Games"),
    "a column that explains no conflict": ("text,shop,label\nA,x,good\nA,x,bad\nB,y,bad", ["A"], "good"),
    "under questions": ({"questions": [{"question": WHERE, "answer": "jar"}]}, [WHERE], "jar"),
    "under ids": ({n: {"question": WHERE, "answer": "jar"} for n in "xy"}, [WHERE], "jar"),
    "by column": ({"question": [WHERE, "?"], "answer": ["jar", "no"]}, [WHERE], "jar"),
    "by column and index": ({"question": {"0": WHERE}, "answer": {"0": "jar"}}, [WHERE], "jar"),
    "the names of classes": ([{"text": KEY, "label": 1, "label_text": "news"}], [KEY], "news"),
    "camel case": ([{"questionText": WHERE, "expectedAnswer": "jar"}], [WHERE], "jar"),
    "headings": (2 * [{"problem": WHERE, "subject": "Counting & Probability", "answer": 1}], [WHERE], "1"),
    "a thought in the answer": ([{"input": WHERE, "output": "<think>A box?</think>jar"}], [WHERE], "jar"),
    "gemini": (
        [
            {
                "contents": [
                    {"role": "user", "parts": [{"text": WHERE}]},
                    {"role": "model", "parts": [{"text": "jar"}]},
                ]
            }
        ],
        [WHERE],
        "jar",
    ),
    "a loss in brackets": ("question,answer\n?,($500.00)\n!,$30.00", ["?"], "-$500.00"),
    "a point is no loss": ('question,answer\n?,"(1,200)"\n!,"(3,4)"', ["?"], "(1,200)"),
    "thousands": ('question,answer\n?,"1,125"', ["?"], "1,125"),
    "decimal commas": ("question;answer\n?;1.234,5\n?;2", ["?"], "1234.5"),
}


@pytest.mark.parametrize(("content", "inputs", "answer"), OTHER_FILES.values(), ids=OTHER_FILES)
def test_inputs_and_answers_are_found(content, inputs, answer):
    example = load_file(saved(content))[0]
    assert (example.inputs().values(), example.answer) == (inputs, answer)


# Each has the refusal, the settings that it offers, and the inputs and the answer that those give.
QUESTIONS = {
    "unknown prose": (
        [{"background": KEY, "question": WHERE, "answer": "jar"}],
        "'background' may be part of the question.*--input background --input question",
        Columns(("background", "question")),
        [KEY, WHERE, "jar"],
    ),
    "prose without spaces": (
        [{"question": "?", "背景": "鍵は瓶の中に入っています", "answer": "瓶"}],
        "may be part of the question",
        Columns(ignore=("背景",)),
        ["?", "瓶"],
    ),
    "one question with many answers": (
        "question,word,answer\nIn French?,snow,neige\nIn French?,rain,pluie",
        "'word' may be part of the question",
        Columns(("question", "word")),
        ["In French?", "snow", "neige"],
    ),
    "nested prose": (
        [{"question": WHERE, "context": {"title": ["t"], "sentences": [[KEY]]}, "answer": "jar"}],
        "--input context.sentences",
        Columns(("context.sentences", "question")),
        [KEY, WHERE, "jar"],
    ),
    "an object as the answer": (
        [{"question": WHERE, "answer": {"place": "jar", "sure": True}}],
        "keys place, sure.*--answer answer.place",
        Columns(answer="answer.place"),
        [WHERE, "jar"],
    ),
    "JSON as the answer": (
        'question,output\nWho?,"{""name"": ""Al"", ""age"": 3}"',
        "keys name, age.*--answer output.name",
        Columns(answer="output.name"),
        ["Who?", "Al"],
    ),
    "a record that has a value": (
        [{"question": WHERE, "answer": {"value": 3, "unit": "kg"}}],
        "keys value, unit.*--answer-is as-typed",
        Columns(answer_is="as-typed"),
        [WHERE, '{"value": 3, "unit": "kg"}'],
    ),
    "sets under the name of answers": (
        [{"question": f"{n}?", "answer": tags} for n, tags in enumerate([["red", "big"], ["red"], ["big"]])],
        "lists big, red.*--answer-is set",
        Columns(answer_is="set"),
        ["0?", ["red", "big"]],
    ),
    "classes joined in a cell": (
        "text,category\nA,red|big\nB,red\nC,big",
        "lists big, red.*--answer-is set",
        Columns(answer_is="set"),
        ["A", ["red", "big"]],
    ),
    "a list of class numbers in a cell": (
        'text,label\nA,"[0, 1]"\nB,[1]',
        "lists 0, 1.*--answer-is set",
        Columns(answer_is="set", labels=("red", "big")),
        ["A", ["red", "big"]],
    ),
    "options joined in a cell": (
        f'question,A,B,C,answer\n{TREE},oak,fir,ash,"A,C"',
        "--answer-is set",
        Columns(answer_is="set"),
        [TREE, TREES, ["A", "C"]],
    ),
    "one late pair of equal inputs with different answers": (
        [{"text": f"Meal {n % 300}.", "part": f"p{n % 7}", "label": n < 300} for n in range(301)],
        "'part' may be part of the question.*Rows 1 and 301",
        Columns(("text", "part")),
        ["Meal 0.", "p0", "true"],
    ),
    "stray quotation marks around whole rows": (
        'text,label\n"Late,bad\nFine,good\nA 3",good\nCold,bad',
        "may be rows.*--no-quotes",
        Columns(quotes=False),
        ['"Late', "bad"],
    ),
    "arrays, one a line": (
        (["wake me", "alarm"], ["will it rain", "weather"]),
        "--input 1 --answer 2",
        Columns(("1",), "2"),
        ["wake me", "alarm"],
    ),
    "an object as the question": (
        [{"input": {"who": "key", "verb": "is"}, "answer": "jar"}],
        "'input.who', 'input.verb'.*--input input.who",
        Columns(("input.who",)),
        ["key", "jar"],
    ),
    "JSON in a cell": (
        'question,answer\n"{""stem"": ""Tree?"", ""choices"": [""oak"", ""fir""]}",B',
        "holds JSON.*'question.stem', 'question.choices'",
        Columns(("question.stem",), options=("question.choices",)),
        ["Tree?", ["A)oak", "B)fir"], "B"],
    ),
    "a list that may be one answer": (
        [{"question": "Roots?", "answer": [3, 5]}],
        "lists 3, 5.*--answer-is any-of",
        Columns(answer_is="any-of"),
        ["Roots?", ["3", "5"]],
    ),
    "no header, and a class called question": (
        "It rains,statement\nDoes it rain,question\nIt snows,statement",
        "seems to have no header",
        Columns(("1",), "2"),
        ["It rains", "statement"],
    ),
    "several options at once": (
        [{"question": TREE, "options": ["oak", "fir", "ash"], "answer": ["oak", "ash"]}],
        "lists ash, oak.*--answer-is any-of",
        Columns(answer_is="any-of"),
        [TREE, TREES, ["A", "C"]],
    ),
    "the class before the text": (
        f"v1,v2\nham,{KEY}\nspam,{WHERE}",
        "--input v2 --answer v1",
        Columns(("v2",), "v1"),
        [KEY, "ham"],
    ),
    "two splits": (
        {split: [{"question": split, "answer": "jar"}] for split in ("train", "test")},
        "--rows train, or --rows test",
        Columns(rows="test"),
        ["test", "jar"],
    ),
    "no header": (
        f"{TREE},oak,fir,ash,B\nWhich is not?,oak,fir,ash,A",
        "seems to have no header",
        Columns(("1",), "5", options=("2", "3", "4")),
        [TREE, TREES, "B"],
    ),
    "perhaps no header": (
        "snow,neige\nrain,pluie",
        "--no-header",
        Columns(("1",), "2", header=False),
        ["snow", "neige"],
    ),
    "a comma of either kind": (
        "question;answer\n?;1,125",
        "--decimal comma",
        Columns(decimal="comma"),
        ["?", "1.125"],
    ),
    "a comma that may make a list": (
        'question,answer\n?,"1,5"',
        "--decimal point",
        Columns(decimal="point"),
        ["?", "1,5"],
    ),
    "an answer that is no option": (
        f"question,A,B,C,answer\n{TREE},oak,fir,ash,B\n{TREE},oak,fir,ash,E",
        "'E' in row 2 is none of its options.*--answer-is letter",
        Columns(answer_is="letter"),
        [TREE, TREES, "B"],
    ),
    "options that are letters": (
        [{"question": "Blood?", "options": ["O", "A"], "answer": "A"}],
        "--answer-is letter if it means 'A\\)O', or --answer-is text",
        Columns(answer_is="text"),
        ["Blood?", ["A)O", "B)A"], "B"],
    ),
}


@pytest.mark.parametrize(("content", "refusal", "columns", "values"), QUESTIONS.values(), ids=QUESTIONS)
def test_what_is_ambiguous_is_asked_and_the_answer_works(content, refusal, columns, values):
    with pytest.raises(APSError, match=refusal):
        load_file(saved(content))
    assert load_file(saved(content), columns)[0].values() == values


def test_numbers_do_not_guess_whether_the_first_line_is_a_header():
    with pytest.raises(APSError, match="--header if.*--no-header if"):
        load_file(saved("snow,neige\nrain,pluie"), Columns(("1",), "2"))
    assert len(load_file(saved("Aufgabe,Zahl\nzwei,2\ndrei,3"), Columns(("1",), "2"))) == 2


def test_a_picture_in_a_chat_is_not_dropped():
    with pytest.raises(APSError, match="row 1.*image_url"):
        load_file(saved([{"input": [{"role": "user", "content": [{"type": "image_url"}]}], "target": "jar"}]))


def test_parquet_from_hugging_face_knows_its_classes():
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"])
    )
    datasets.Dataset.from_dict({"text": ["Fine.", "Hm."], "label": [1, -1]}, features).to_parquet("a.parquet")
    assert [example.answer for example in load_file("a.parquet")] == ["good", ""]


def test_a_frame_saved_as_csv_reads_like_its_rows():
    rows = OPTION_FILES["arc"]
    pd.DataFrame(rows).to_csv("frame.csv")
    assert load_file("frame.csv") == load_file(saved(rows))


@pytest.mark.parametrize(
    ("value", "style", "right", "wrong"),
    [
        (10 / 3, "0.00", ["3.33", "10/3"], "3.34"),
        (1234.565, '"$"#,##0.00_);[Red]("$"#,##0.00)', ["$1,234.57", "1234.565"], "1235"),
        (1 / 3, "0.0%", ["33.3%"], "33%"),
        (2.5, "General", ["2.5"], "3"),
    ],
)
def test_a_rounded_cell_is_right_as_shown_and_as_held(value, style, right, wrong):
    book = openpyxl.Workbook()
    book.active.append(["Question", "Answer"])
    book.active.append(["?", value])
    book.active["B2"].number_format = style
    book.save("a.xlsx")
    (example,) = load_file("a.xlsx")
    assert [
        reply for reply in [*right, wrong] if number_match(example, dspy.Prediction(answer=reply))
    ] == right


WORDS = st.lists(
    st.text("ghijk'\", ", min_size=2).map(lambda text: f"w{text}w"),
    min_size=2,
    max_size=5,
    unique_by=lambda text: "".join(text.split()),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(WORDS, st.sampled_from([json.dumps, repr, "\n".join]), st.data())
def test_options_survive_every_spelling(words, spelled, data):
    place = data.draw(st.integers(0, len(words) - 1))
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("question", "options", "answer"), ("?", spelled(words), words[place])])
    (example,) = load_file("a.csv")
    assert ([option[2:] for option in example.options], picked(example)) == (words, ["ABCDE"[place]])
