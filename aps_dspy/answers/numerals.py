"""Find the numbers in plain text, in digits or in words, and tell when two are the same answer."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_UNITS.split())}

_CAREFUL_PLACES = 6  # A decimal of this many places may stand for a number that never ends.
_FEWEST_PLACES = 2
_FEWEST_DIGITS = 3
_COMPUTED_DIGITS = 10  # Nobody types this many significant digits: a program or a spreadsheet cut them off.
_FLOAT_DIGITS = 15  # All that a float holds. Later digits are noise, as in 0.30000000000000004.


_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SUFFIXES = _SCALES | {"hundred": 100, "k": 10**3, "万": 10**4, "亿": 10**8, "億": 10**8}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}

_READ_AT_EACH_END = 1500  # characters of a very long sentence
_FRACTION_PLACES = 6
_MOST_PLACES = 400  # More than any decimal or power that is read can have.

_DIGIT = rf"(?:{'|'.join(_UNITS.split()[:10])})\b"
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS.split())})\b(?:[- ]{_DIGIT})?|(?:{'|'.join(_UNITS.split())})\b)"
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_BELOW_1000 = rf"(?:(?:{_BELOW_100}|a) hundred\b(?: (?:and )?{_BELOW_100})?|{_BELOW_100}|a(?= {_SCALE}))"
_GROUPED = r"[0-9]{1,3}(?:,[0-9]{2}){0,3}(?:,[0-9]{3}){1,20}(?![0-9])"  # 1,200,000 or 12,00,000
_N = r"[0-9]{1,20}+"
_TWO_UNITS = [
    ("hours?|hrs?|h", "minutes?|mins?|m"),
    ("minutes?|mins?", "seconds?|secs?"),
    ("feet|foot|ft|'", 'inch(?:es)?|in|"'),
    ("pounds?|lbs?", "ounces?|oz"),
    ("years?", "months?"),
]
# Written with several numbers, none of which is its value.
_COMPOUND = "|".join(
    [
        rf"{_N}(?:\.{_N})?(?:(?::| : ){_N}(?:\.{_N})?){{1,5}}(?: ?[ap]\.?m\b)?",  # a time or a ratio
        rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}|{_N}/{_N}/{_N}|{_N}(?:\.{_N}){{2,5}}(?:,{_N})?",  # a date
        rf"(?!{_GROUPED}(?!,[0-9])){_N}(?:\.{_N})?(?:,{_N}){{1,20}}",  # a decimal comma, or a tight list
        *(rf"{_N} ?(?:{big}),? ?(?:and )?{_N} ?(?:{small})(?![a-z])" for big, small in _TWO_UNITS),
    ]
)
_NUMERAL = re.compile(
    rf"""(?<![\w^√])(?<![0-9]\.)
    (?P<minus>(?<![)%])(?<![0-9)%]\ )-|negative\ |(?:^|(?<=\bis\ )|(?<=[:=]\ )|(?<=⟦))minus\ )?
    (?:
        (?P<hour>[0-9]{{1,2}}):00(?![0-9]|:[0-9])
      | (?P<compound>(?-x:{_COMPOUND}))
      | (?P<dollars>{_N})\ dollars?,?\ (?:and\ )?(?P<cents>[0-9]{{1,2}})\ cents?
      | (?P<base>[0-9]{{1,3}})\^(?P<exponent>-?[0-9]{{1,2}}+)(?!\.?[0-9])
      | (?P<factorial>[0-9]{{1,2}})(?:\(!\)|!(?=\ ?[=*/+]|(?-i:\ [a-z])))
      | (?:(?P<whole>[0-9]{{1,9}})\ (?:and\ )?)?
        (?P<over>[0-9]{{1,20}})/(?P<under>[1-9][0-9]{{0,19}})(?![.,]?[0-9])
      | (?P<digits>(?:{_GROUPED}|[0-9]{{1,100}}+)(?:\.[0-9]{{1,100}}+)?+|(?<!\.)\.[0-9]{{1,100}}+)
        (?:(?:e|\ ?[*x]\ ?10\^)(?P<power>[-+]?[0-9]{{1,2}})|(?P<scale>\ {_SCALE}|\ hundred\b|k\b|[万亿億]))?
        (?![0-9]|,[0-9]|e[-+]?[0-9]|st\b|nd\b|rd\b|th\b)
      | (?P<words>(?-x:{_BELOW_1000}(?: {_SCALE}(?:,? (?:and )?{_BELOW_1000})?){{0,3}}))
        (?:\ point(?P<decimals>(?:\ {_DIGIT}){{1,20}})|(?P<half>\ and\ a\ half)
          |[- ](?P<part>{"|".join(_PARTS)})(?:(?<!quarter)s|(?<=quarter)s(?=\ of)|(?<=three.quarter)s|)\b)?
    )""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_HALF_OF_DAY = re.compile(r"(?: o'clock)? ?([ap])\.?m\b", re.IGNORECASE)


class Numeral(NamedTuple):
    """A number as it stands in a text."""

    value: str  # The standard form: a plain decimal, or a compound such as 9:15 as it was written.
    exact: Fraction | None  # None for a compound.
    places: int | None  # Digits written after the point. None for a fraction, which is not rounded.
    start: int
    end: int
    in_words: bool
    is_listed: bool = False  # One of several, as in "7, 11 or 13".
    half_of_day: str = ""  # "a" or "p", if it is an hour with am or pm.


def numerals(text: str) -> list[Numeral]:
    """A "sentence" of many thousand characters is a loop or a dump, so only its two ends are read."""
    spans = [(0, len(text))]
    if len(text) > 2 * _READ_AT_EACH_END:
        spans = [(0, _READ_AT_EACH_END), (len(text) - _READ_AT_EACH_END, len(text))]
    return [_numeral(match) for start, end in spans for match in _NUMERAL.finditer(text, start, end)]


def values(text: str) -> set[str]:
    return {numeral.value for numeral in numerals(text)}


def _numeral(match: re.Match[str]) -> Numeral:
    size = _unsigned(match)
    if size is None:
        written = re.sub(r" |\.(?=m)|^0(?=[0-9]:)", "", match[0].lower())
        return Numeral(written, None, None, *match.span(), in_words=False)
    exact = -size if match["minus"] else size
    if match["over"] or match["part"] or match["exponent"]:
        value, places = _decimal(exact, _FRACTION_PLACES + _leading_zeros(size)), None
    else:
        value = _decimal(exact, _MOST_PLACES)
        written = value if match["power"] or match["scale"] else match["digits"] or value
        places = len(written.partition(".")[2])
    clock = _HALF_OF_DAY.match(match.string, match.end())
    half_of_day = clock[1].lower() if clock else ""
    return Numeral(
        value, exact, places, *match.span(), in_words=bool(match["words"]), half_of_day=half_of_day
    )


def _unsigned(match: re.Match[str]) -> Fraction | None:
    """The value without its sign, or None if there is no one value."""
    if match["compound"] or (match["base"] and not int(match["base"])):
        return None
    if match["hour"]:
        return Fraction(match["hour"])
    if match["dollars"]:
        return int(match["dollars"]) + Fraction(int(match["cents"]), 100)
    if match["base"]:
        return Fraction(match["base"]) ** int(match["exponent"])
    if match["factorial"]:
        return Fraction(math.factorial(int(match["factorial"])))
    if match["over"]:
        return int(match["whole"] or 0) + Fraction(int(match["over"]), int(match["under"]))
    if match["digits"]:
        size = Fraction(f"{match['digits'].replace(',', '')}e{match['power'] or 0}")
        return size * _SUFFIXES.get((match["scale"] or "").lower().strip(), 1)
    decimals = "".join(str(_WORDS[word]) for word in (match["decimals"] or "").lower().split())
    size = Fraction(f"{_spelled(match['words'])}.{'5' if match['half'] else decimals}")
    return size / _PARTS.get((match["part"] or "").lower(), 1)


def _leading_zeros(size: Fraction) -> int:
    """Extra places for a fraction below a thousandth, which six places would round to little or nothing."""
    return len(str(int(1 / size))) - 1 if 0 < size < Fraction(1, 1000) else 0


def _decimal(number: Fraction, places: int) -> str:
    """Rounded half up, and written without trailing zeros."""
    if number.denominator == 1:
        return str(number)
    whole, rest = divmod(int(abs(number) * 10**places + Fraction(1, 2)), 10**places)
    digits = f"{whole}.{rest:0{places}}".rstrip("0").rstrip(".")
    return f"-{digits}" if number < 0 else digits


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


def same_number(gold: Numeral, stated: Numeral) -> bool:
    """Whether `stated` is the gold number.

    Whole numbers and short decimals must be equal. A fraction or a computed decimal also equals itself
    written to six places or more. A computed gold answer, such as 3.33333333333333, equals itself rightly
    rounded to at least two places and three significant digits: 3.33, but not 3.3 or 3.34.
    """
    if gold.is_listed or stated.is_listed or {gold.half_of_day, stated.half_of_day} == {"a", "p"}:
        return False
    if gold.exact is None or stated.exact is None:
        shorter, longer = sorted((gold.value, stated.value), key=len)
        return longer in (shorter, f"{shorter}am", f"{shorter}pm")
    error = abs(gold.exact - stated.exact)
    if not error:
        return True
    if any(_is_computed(number, _FLOAT_DIGITS) for number in (gold, stated)):
        noise = abs(gold.exact) / 10 ** (_FLOAT_DIGITS - 1)
        if error <= noise:
            return True
    if _is_computed(gold) and _has_places(stated, _FEWEST_PLACES) and error <= _last_place(stated) / 2:
        return True
    return _stands_for(gold, stated, error) or _stands_for(stated, gold, error)


def _stands_for(decimal: Numeral, fuller: Numeral, error: Fraction) -> bool:
    """Whether `decimal` is `fuller`, rounded or cut off after many places."""
    if not _has_places(decimal, _CAREFUL_PLACES) or not (fuller.places is None or _is_computed(fuller)):
        return False
    is_cut_off = _size(decimal) < _size(fuller) and error < _last_place(decimal)
    return is_cut_off or error <= _last_place(decimal) / 2


def _is_computed(number: Numeral, digits: int = _COMPUTED_DIGITS) -> bool:
    return _has_places(number, _CAREFUL_PLACES) and len(number.value.replace(".", "").lstrip("-0")) >= digits


def _has_places(number: Numeral, places: int) -> bool:
    """Whether it is written to so many places, and not nearly all of them are leading zeros."""
    in_last_places = _size(number) / _last_place(number)
    return (number.places or 0) >= places and in_last_places >= 10 ** (_FEWEST_DIGITS - 1)


def _size(number: Numeral) -> Fraction:
    return abs(number.exact or Fraction(0))


def _last_place(number: Numeral) -> Fraction:
    return Fraction(1, 10 ** (number.places or 0))
