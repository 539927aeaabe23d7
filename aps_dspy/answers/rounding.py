"""When two numbers are the same answer, though one of them had to be rounded to be written down."""

from fractions import Fraction

from aps_dspy.answers.numerals import Numeral

_CAREFUL_PLACES = 6  # A decimal of this many places may stand for a number that never ends.
_FEWEST_PLACES = 2
_FEWEST_DIGITS = 3
_COMPUTED_DIGITS = 10  # Nobody types this many significant digits: a program or a spreadsheet cut them off.
_FLOAT_DIGITS = 15  # All that a float holds. Later digits are noise, as in 0.30000000000000004.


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
