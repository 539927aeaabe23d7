import csv
import datetime
import io
import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aps_dspy import APSError
from aps_dspy.data import Columns, load_file

FILES = Path(__file__).parent / "files"
ROWS = [("Agent, café?", "007"), ("Code of\nNamibia?", "NA"), ("Price?", "1.50")]
RECORDS = [{"question": question, "answer": answer} for question, answer in ROWS]


def pairs(path, *columns, **options):
    return [(example.question, example.answer) for example in load_file(path, *columns, **options)]


def delimited(rows, header=("question", "answer"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def written(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", delimited(ROWS)),
        ("A.CSV", delimited(ROWS, (" Input ", "TARGET"), delimiter=";").encode("utf-8-sig")),
        ("a.csv", "My questions, exported\n\n" + delimited(ROWS).replace("Price", "\r\n,\r\nPrice") + "\n\n"),
        ("a.csv", f"```csv\n{delimited(ROWS)}```\n"),
        ("a.tsv", delimited(ROWS, delimiter="\t").encode("utf-16")),
        ("a.json", json.dumps({"name": "mine", "data": RECORDS}, indent=2)),
        ("a.jsonl", "\n\n".join(map(json.dumps, RECORDS)).replace('"1.50"', "1.50")),
    ],
)
def test_answers_stay_as_typed(name, content):
    assert pairs(written(name, content)) == ROWS


def test_parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), "a.parquet")
    assert pairs("a.parquet") == ROWS


def test_xlsx_cells_read_as_the_spreadsheet_shows_them():
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet()
    sheet.append(["Question", "Answer"])
    cells = [
        (7, "000"),
        (1.5, "0.00"),
        (0.25, "0%"),
        (0.1 + 0.2, "General"),
        (datetime.date(2024, 2, 1), "yyyy-mm-dd"),
    ]
    for value, style in cells:
        sheet.append(["?", value])
        sheet.cell(sheet.max_row, 2).number_format = style
    book.save("a.xlsx")
    assert [answer for _, answer in pairs("a.xlsx")] == ["007", "1.50", "25%", "0.3", "2024-02-01"]
    sheet.append(["?", "=1+1"])
    book.save("a.xlsx")
    with pytest.raises(APSError, match="formula in B7 has no saved value"):
        load_file("a.xlsx")


def test_columns_and_encoding_by_name():
    path = written("a.csv", "Frage;Text;Lösung\nWie?;So.;ja\n".encode("cp1252"))
    (example,) = load_file(path, Columns(("frage", "Text"), "Lösung"), encoding="windows-1252")
    assert (example.inputs().toDict(), example.answer) == ({"question": "Wie?", "text": "So."}, "ja")


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("latin-1", "café"),
        ("utf-8-sig", "café"),
        ("cp932", "①東京"),
        ("utf-32", "café"),
        ("utf_16_be", "café"),
    ],
)
def test_an_encoding_goes_by_its_name_in_python(encoding, word):
    path = written("a.csv", f"question,answer\n{word},1\n".encode(encoding))
    assert pairs(path, encoding=encoding) == [(word, "1")]


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(APSError, match="not a known encoding"):
        load_file(written("a.csv", "question,answer\n?,1"), encoding=encoding)


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("quote_swallows_rows.tsv", 6, '"Late again'),
        ("quote_opens_a_field.tsv", 4, '"Never again," she said.'),
    ],
)
def test_a_bare_quotation_mark_in_a_tsv_file_is_text(name, count, first):
    examples = load_file(FILES / name)
    assert (len(examples), examples[0].question) == (count, first)


def test_a_tsv_file_may_quote_its_fields():
    rows = [('Say "hi"', "hi"), ("Two\nlines", "2")]
    assert pairs(written("a.tsv", delimited(rows, delimiter="\t"))) == rows


def test_a_tsv_file_that_quotes_every_field_may_hold_what_looks_like_rows():
    rows = [("Sum up: a\t1\nb\t2\nc", "3"), ("One?", "1"), ("Two?", "2")]
    assert pairs(written("a.tsv", delimited(rows, delimiter="\t", quoting=csv.QUOTE_ALL))) == rows


def test_a_list_of_pairs_is_read_by_number():
    read = pairs(FILES / "pairs.json", Columns(("1",), "2", rows="train"))
    assert (len(read), read[0]) == (4, ("wake me at six", "alarm"))


def test_a_set_may_be_empty_or_missing():
    rows = [{"text": "?", "tags": tags} for tags in (["b", "a"], ["a"], [], None)]
    examples = load_file(written("a.json", json.dumps(rows)), Columns(answer="tags", answer_is="set"))
    assert [example.answer for example in examples] == [["b", "a"], ["a"], [], ""]


def test_a_vector_of_flags_is_no_set():
    path = written("a.jsonl", '{"text": "?", "label": [0, 1, 0]}')
    with pytest.raises(APSError, match="no set. Give --answer-is as-typed"):
        load_file(path, Columns(answer_is="set"))


def test_options_are_given_letters():
    path = written("a.jsonl", '{"question": "?", "choices": ["red", 2.50], "answer": "B"}')
    assert load_file(path)[0].options == ["A)red", "B)2.50"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "question,answer\ncafé,1".encode("cp1252"), "not valid utf-8.*--encoding"),
        ("a.csv", "question,answer\nOne, two?,3", "line 2 has 3 fields"),
        ("a.csv", 'question,answer\n"Never closed,3\nNext,4', "unexpected end of data"),
        ("a.csv", "question,answer,Answer\n?,1,2", "two columns are named 'answer'"),
        ("a.csv", "q,a\n?,1", "no column named 'question'.*--input"),
        ("a.csv", "query,prompt,output\n?,?,1", "more than one column"),
        ("a.csv", "question,answer\n,1", "Row 1 .* has nothing in 'question'"),
        ("a.csv", "question,A,B,answer\n,oak,fir,B", "nothing in 'question'"),
        ("a.csv", "question,answer\n", "no rows"),
        ("a.csv", "question,answer\n" + "x" * 1_000_005 + ",1", "limit"),
        ("a.jsonl", '{"question": "?", "answer": 1}\n{"question": ', "line 2"),
        ("a.json", "[" * 100_000, "recursion"),
        ("a.xlsx", "question,answer", "not an xlsx workbook"),
        ("a.parquet", "question,answer", "Parquet"),
        ("a.xls", "", "unknown file type"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(name, content, cause):
    with pytest.raises(APSError, match=cause):
        load_file(written(name, content))


def test_too_large_a_file_is_refused_unread():
    with Path("a.csv").open("wb") as file:
        file.truncate(500_000_001)
    with pytest.raises(APSError, match="over the limit"):
        load_file("a.csv")


CELL = (
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1).map(str.strip).filter(bool)
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(CELL, CELL), min_size=1), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_file(rows, delimiter):
    assert pairs(written("a.csv", delimited(rows, delimiter=delimiter))) == rows
