"""Feed the extractors random replies for a bounded time: python -m tests.answers.fuzz [SECONDS]"""

import random
import re
import sys
import time
from string import ascii_uppercase

from aps_dspy.answers import extract_choice, extract_label, extract_number, extract_text

OPTIONS = ["A)27", "B)8 1", "C)√3:2", "D)Rs.1,680", "E)None of these"]
WORDS = "The answer is |Therefore, |so |wait, |Oops. |Note that |Since |If |minus |one |twenty |million "
MARKUP = r"\boxed{ \frac{ \text{ \( \[ \$ <think> </think> <answer> </answer> #### ** {,} 1e 10^ 2:30 6th"
PIECES = [
    *"!±|0123456789.,:;-−+*/=^%$()[]{}<>\\\"'_#\n\t ⟦⟧½²\u0301\ud800٣ſK",
    *WORDS.split("|"),
    *MARKUP.split(),
    *["option ", "(A)", "B)", " C ", "A, ", " and a half", '"answer": "', "Question: ", "1. ", ". ", " = "],
    *[" is better", " than ", "Verdict: ", "I prefer ", " Reason: ", "[[", *"⟪⟫„“《》"],
]


def random_reply(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(60)))


def check(reply):
    number = extract_number(reply, reply[::-1])
    assert number is None or re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?", number), reply
    assert extract_choice(reply, OPTIONS) in (None, *"ABCDE"), reply
    assert extract_choice(reply) in (None, *ascii_uppercase), reply
    assert extract_choice("So it is 27.", [reply, reply[::-1]]) in (None, *ascii_uppercase), reply
    assert extract_label(reply, ["one", "A", "*"]) in (None, "one", "A", "*"), reply
    assert extract_text(reply) != "", reply


if __name__ == "__main__":
    deadline, count = time.monotonic() + float(sys.argv[1] if sys.argv[1:] else 60), 0
    while time.monotonic() < deadline:
        check(random_reply(random.Random(count := count + 1)))
    print(f"{count:,} replies raised nothing.")
