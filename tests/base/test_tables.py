import csv

from aps_dspy.base.tables import Bold, Table

TABLE = Table.of(
    [
        {"method": "=a_1|", "unused": None, "score": Bold("9.5", " ± 0.5")},
        {"method": "two\nlines", "unused": None, "score": None},
    ],
    notes=["5% is noise."],
)


def test_each_form_marks_the_best_and_keeps_text_as_text():
    assert "9.5* ± 0.5" in str(TABLE) and "two lines" in str(TABLE)
    assert r"=a\_1\|" in TABLE.markdown() and "**9.5** ± 0.5" in TABLE.markdown()
    assert r"=a\_1\textbar{} & \textbf{9.5} $\pm$ 0.5 \\" in TABLE.latex() and r"% 5\% is" in TABLE.latex()
    assert list(csv.reader(TABLE.csv().splitlines()))[1] == ["'=a_1|", "9.5 ± 0.5"]


def test_a_column_or_a_table_with_nothing_in_it_is_not_shown():
    assert TABLE.lines()[0] == ["method", "score"] and str(Table.of([])) == ""
