"""Find the numbers in plain text, in digits or in words, and write each in one standard form."""

import re
from fractions import Fraction
from typing import NamedTuple

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_UNITS.split())}
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_END = 1500
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}

_DIGIT = rf"(?:{'|'.join(_UNITS.split()[:10])})\b"
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS.split())})\b(?:[- ]{_DIGIT})?|(?:{'|'.join(_UNITS.split())})\b)"
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_BELOW_1000 = rf"(?:(?:{_BELOW_100}|a) hundred\b(?: (?:and )?{_BELOW_100})?|{_BELOW_100}|a(?= {_SCALE}))"
_NUMERAL = re.compile(
    rf"""(?<![\w^√])(?<![0-9]\.)
    (?P<minus>(?<![)%])(?<![0-9)%]\ )-|negative\ |(?:^|(?<=\bis\ )|(?<=[:=]\ )|(?<=⟦))minus\ )?
    (?:
        (?P<hour>[0-9]{{1,2}}):[0-5][0-9](?![0-9])
      | (?:(?P<whole>[0-9]{{1,9}})\ (?:and\ )?)?
        (?P<over>[0-9]{{1,20}})/(?P<under>[1-9][0-9]{{0,19}})(?![.,]?[0-9])
      | (?P<digits>(?:[0-9]{{1,3}}(?:,[0-9]{{2}}){{0,3}}(?:,[0-9]{{3}}){{1,20}}(?![0-9])|[0-9]{{1,100}}+)
            (?:\.[0-9]{{1,100}}+)?|(?<!\.)\.[0-9]{{1,100}}+)
        (?:(?:e|\ ?[*x]\ ?10\^)(?P<power>[-+]?[0-9]{{1,2}})|\ (?P<scale>{_SCALE}))?
        (?![0-9]|st\b|nd\b|rd\b|th\b)
      | (?P<words>(?-x:{_BELOW_1000}(?: {_SCALE}(?:,? (?:and )?{_BELOW_1000})?){{0,3}}))
        (?:\ point(?P<decimals>(?:\ {_DIGIT}){{1,20}})|(?P<half>\ and\ a\ half)
          |[- ](?P<part>{"|".join(_PARTS)})(?:(?<!quarter)s|(?<=quarter)s(?=\ of)|(?<=three.quarter)s|)\b)?
    )""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


class Numeral(NamedTuple):
    value: str
    start: int
    end: int
    in_words: bool


def numerals(text: str) -> list[Numeral]:
    """A "sentence" of many thousand characters is a loop or a dump, so only its two ends are read."""
    spans = [(0, len(text))] if len(text) <= 2 * _END else [(0, _END), (len(text) - _END, len(text))]
    matches = (match for start, end in spans for match in _NUMERAL.finditer(text, start, end))
    return [Numeral(_value(m), m.start(), m.end(), bool(m["words"])) for m in matches]


def values(text: str) -> set[str]:
    return {numeral.value for numeral in numerals(text)}


def _value(match: re.Match[str]) -> str:
    places = 6
    if match["hour"]:
        size = Fraction(match["hour"])
    elif match["over"]:
        size = int(match["whole"] or 0) + Fraction(int(match["over"]), int(match["under"]))
    elif match["digits"]:
        size = Fraction(f"{match['digits'].replace(',', '')}e{match['power'] or 0}")
        size *= _SCALES.get((match["scale"] or "").lower(), 1)
        places = 200  # only fractions are rounded
    else:
        decimals = "".join(str(_WORDS[word]) for word in (match["decimals"] or "").lower().split())
        size = Fraction(f"{_spelled(match['words'])}.{'5' if match['half'] else decimals}")
        size /= _PARTS.get((match["part"] or "").lower(), 1)
    whole, rest = divmod(int(size * 10**places + Fraction(1, 2)), 10**places)
    text = f"{whole}.{rest:0{places}}".rstrip("0").rstrip(".")
    return f"-{text}" if match["minus"] and text != "0" else text


def _spelled(words: str) -> int:
    total = group = 0
    for word in re.findall("[a-z]+", words.lower()):
        if word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        elif word == "hundred":
            group = (group or 1) * 100
        else:
            group += _WORDS.get(word, 0)
    return total + group
