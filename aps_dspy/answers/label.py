"""The one label of a small closed set that a reply states, or all the items that it lists."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, permutations
from typing import Any, NamedTuple

from aps_dspy.answers import cues
from aps_dspy.answers.choice import extract_choice
from aps_dspy.answers.markup import emphasized, unwrapped
from aps_dspy.answers.text import (
    COLLECTIONS,
    as_text,
    comparable,
    extract_text,
    folded,
    layers,
    spelled_structure,
)
from aps_dspy.answers.thoughts import without_thoughts
from aps_dspy.answers.verdicts import verdict

_NEAR = 80  # characters of context on each side of a label
_LETTER = r"[^\W\u2e80-\ud7ff]"  # Chinese, Japanese and Korean words have no space after them.
_EVERYDAY_WORDS = {"a", "i", "no", "none", "not", "one", "other"}  # Labels only where they end a phrase.
_TRUTH_VALUES = [("false", "true"), ("no", "yes")]

_NAMES_LABEL = re.compile(
    r"\b(?:label|class|category|classification|sentiment|intent|topic|verdict|prediction|conclusion)"
    r"(?: (?:of|for|in) [^:,.]{1,40}?)?(?:\"? ?[:=]| (?:is|would be)\b)"
    r"|\b(?:classif|categori[sz]|label)\w{0,4}(?: \w{1,12}){0,3}? (?:as|under)\b",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(
    r"[,;:(—]| - |\b(?:but|so|because|since|therefore|and (?:is|it|thus|the|should)|making|which makes)\b"
)
_DENIED_BEFORE = re.compile(
    r"n't\b|\b(?:not(?! only)|cannot|never|neither|nor|hardly|unlikely|rather than|instead of|far from"
    r"|other than|unlike|lack(?:s|ing)?|free (?:of|from)|nothing|none of|i doubt"
    r"|no (?:evidence|signs?|indication|reason|way)|nicht|kein\w{0,2}|pas|não)\b"
    r"|\b(?:no|non|without|isnt|less)\W(?!(?:a )?doubt)(?:\w+ ){0,2}$|[不非没].{0,2}$"
    rf"|{cues.COMPARED_WITH.pattern} (?:(?:an?|the|that of|in) )?$"
)
_DENIED_DIRECTLY = re.compile(r"(?:n't|\bnot|\bno|\bnon)\W{1,2}(?:(?:an?|really|considered) )?\W?$")
_DENIED_AFTER = re.compile(
    r"\W{0,3}(?:(?:no|false|free|0%?)\W{0,2}$|(?:is|does|would)(?: not|n't)|is (?:wrong|incorrect|unlikely)"
    rf"|{cues.LOSES.pattern}|では(?:ない|ありません))"
)
_SUPPOSED = re.compile(r"\b(?:if|whether|unless|although|though|while|despite|anything but)\b")
_CONTRAST = re.compile(r"\b(?:but|however|yet|overall|also|partly)\b", re.IGNORECASE)
_ASSERTS = re.compile(r"(?:\bis|'s) (?:an? |about )?$")
_AS_A_NOUN = re.compile(r"\b(?:the|their|his|her|your|my|\w+'s) $")
_AFTER_OPENING = re.compile(
    r"\W{0,3}(?:$|[,:;(—]| ?- |because|since|as |(?:reason(?:ing)?|explanation|rationale|justification):)"
)
_NEXT_FIELD = re.compile(r"[ |/]{1,3}\w{1,20}(?: \w{1,20})?:")
_ALTERNATIVE = re.compile(r"[^\w(]{0,3}|(?:\W{0,3}(?:or|and|maybe|possibly)){1,2}\W{1,3}|: ?[0-9.]+%?\W{1,3}")

_IN_BRACKETS = re.compile(r"\[[^\[\]]*+\]")
_LEAD_IN = re.compile(r"\A[^:,\n]{1,80}:\s")
_SEPARATOR = re.compile(r"[,;|\n，、；]| and | & ")
_BULLET = re.compile(r"\A(?:[-*•]|\d{1,2}[.)]) ")
_NOTHING = ("none", "nothing", "none of them", "none of the above", "none apply")


class Mention(NamedTuple):
    """A label that a sentence affirms, and where it stands."""

    label: str
    start: int
    end: int
    before: str  # The words that lead up to it.


def extract_label(reply: str | None, labels: Sequence[str] | None = None) -> str | None:
    """The one of `labels` that the reply states; None if it states none or several.

    Case, and spaces against underscores, make no difference. A label that is denied is not stated. Without
    `labels` the reply is read whole, as by `extract_text`.

    >>> extract_label("This message is spam.", ["spam", "not spam"])
    'spam'
    >>> extract_label("It isn't spam.", ["spam", "not spam"])
    'not spam'
    """
    if not labels:
        return extract_text(reply)
    known = _label_set(tuple(as_text(label) or "" for label in labels))
    for layer in layers(reply or ""):
        if label := known.named(folded(layer)):
            return label
    spoken = without_thoughts(reply or "")
    said = [s for s in cues.sentences(spoken) if not s.endswith("?")]
    if not any(map(known.is_mentioned, said)):
        return _truth_value(said, known)
    declared = (
        verdict(list(map(_words, said)), known.pattern, known.named)
        or _declared_label(said, known)
        or _opening_label(said, known)
    )
    if not declared:
        return _only_label(said, known) or _foremost_label(spoken, said, known)
    label, position = declared
    doubts = cues.second_thoughts(said[position + 1 :])
    return _only_label(doubts, known) if any(map(known.is_mentioned, doubts)) else label


class _LabelSet:
    """Finds the labels in a sentence. The longest wins, so "not spam" holds no "spam"."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._by_text = {folded(label): label for label in labels}
        self._by_words = {_words(label): label for label in labels if _words(label)}
        longest_first = "|".join(map(re.escape, sorted(self._by_words, key=len, reverse=True))) or "(?!)"
        edge = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"
        self.pattern = re.compile(rf"{edge}(?<![0-9][.,])(?<!-)(?:{longest_first}){edge}(?![+#]|[.,'][0-9t])")

    def named(self, text: str) -> str | None:
        """The label that is the whole of the folded `text`."""
        return self._by_text.get(text) or self._by_words.get(_words(text))

    def are(self, labels: Sequence[str]) -> bool:
        return self._by_text.keys() == set(labels)

    def is_mentioned(self, sentence: str) -> bool:
        return bool(self.pattern.search(_words(sentence)))

    def affirmed(self, sentence: str) -> Iterator[Mention]:
        """The labels that are neither denied nor supposed. "Isn't spam" affirms a label "not spam"."""
        text = _words(sentence)
        for match in self.pattern.finditer(text):
            start, end = match.span()
            before, after = text[max(0, start - _NEAR) : start], text[end : end + _NEAR]
            clause = _CLAUSE_END.split(before)[-1]
            is_everyday = match[0] in _EVERYDAY_WORDS and re.match(
                r" (?!because|since|(?:or|and|it|they)\b)\w", after
            )
            if is_everyday or _SUPPOSED.search(clause) or before.endswith("anything but "):
                continue
            if _DENIED_DIRECTLY.search(clause):
                opposites = (self._by_words.get(f"{word} {match[0]}") for word in ("not", "non", "no"))
                other = None if re.match(r" \w", after) else self._other_truth_value(match[0])
                if opposite := next(filter(None, opposites), other):
                    yield Mention(opposite, start, end, before)
            elif not _DENIED_BEFORE.search(clause) and not self._is_denied_by(after):
                yield Mention(self._by_words[match[0]], start, end, before)

    def has_alternatives(self, sentence: str) -> bool:
        """Whether two labels stand side by side, as in "spam or ham"."""
        text = _words(sentence)
        pairs = pairwise(self.affirmed(sentence))
        return any(_ALTERNATIVE.fullmatch(text[first.end : second.start]) for first, second in pairs)

    def denied(self, sentence: str) -> Iterator[str]:
        text = _words(sentence)
        for match in self.pattern.finditer(text):
            if _DENIED_DIRECTLY.search(text[max(0, match.start() - _NEAR) : match.start()]):
                yield self._by_words[match[0]]

    def _other_truth_value(self, word: str) -> str | None:
        return self.named("true" if word == "false" else "false") if self.are(("false", "true")) else None

    def _is_denied_by(self, after: str) -> bool:
        return bool(_DENIED_AFTER.match(after)) and not self.named(after.strip(" ,/"))


@lru_cache(maxsize=16)
def _label_set(labels: tuple[str, ...]) -> _LabelSet:
    return _LabelSet(labels)


def _words(text: str) -> str:
    return re.sub(r"(?<=\w)[_-](?=\w)", " ", folded(text))


def _declared_label(said: list[str], known: _LabelSet) -> tuple[str | None, int] | None:
    """What the last "Label: ..." or "The answer is ..." names, and its sentence."""
    claims = [(declared.position, declared.claim) for declared in cues.declarations(said)]
    for position, sentence in enumerate(said):
        phrase = _NAMES_LABEL.search(sentence)
        if phrase and not _is_hedged(sentence[: phrase.end()].lower()):
            rest = sentence[phrase.end() :].strip()
            claims.append((position, rest or "".join(said[position + 1 : position + 2])))
    for position, claim in sorted(claims, key=lambda claim: -claim[0]):
        if known.is_mentioned(claim):
            label = _leading_label(claim, known) or _label_before_field(claim, known)
            return label or _only_label([claim], known), position
    return None


def _label_before_field(claim: str, known: _LabelSet) -> str | None:
    """The label in "spam Confidence: ...", where the next field is on the same line."""
    text, first = _words(claim), next(known.affirmed(claim), None)
    if not first or re.search(r"\w", text[: first.start]):
        return None
    field = _NEXT_FIELD.match(text, first.end)
    return first.label if field and not known.is_mentioned(field[0]) else None


def _is_hedged(text: str) -> bool:
    return bool(_DENIED_BEFORE.search(text) or _SUPPOSED.search(text))


def _opening_label(said: list[str], known: _LabelSet) -> tuple[str, int] | None:
    """A reply that starts with its label, and is not going through the labels in turn."""
    label = _leading_label(said[0], known) if said else None
    if not label or any(_leading_label(sentence, known) not in (None, label) for sentence in said[1:]):
        return None
    return label, 0


def _leading_label(sentence: str, known: _LabelSet) -> str | None:
    """The label that a sentence opens with before it explains, unless a second label follows at once."""
    text, mentions = _words(sentence), list(known.affirmed(sentence))
    if not mentions or re.search(r"\w", text[: mentions[0].start]):
        return None
    first, *others = mentions
    if others and _ALTERNATIVE.fullmatch(text[first.end : others[0].start]):
        return None
    return first.label if _AFTER_OPENING.match(text, first.end) else None


def _truth_value(said: list[str], known: _LabelSet) -> str | None:
    """A reply that opens with "Yes" where the labels are true and false, or the other way round."""
    for labels, other_words in permutations(_TRUTH_VALUES):
        if known.are(labels) and (opening := _opening_label(said, _label_set(other_words))):
            return known.named(labels[other_words.index(opening[0])])
    return None


def _foremost_label(spoken: str, said: list[str], known: _LabelSet) -> str | None:
    """Of several labels, the one that stands out while the others are only words of the explanation.

    It is alone in bold or on a line, or else it follows "is": "It is billing: the account was charged".
    """
    if cues.second_thoughts(said) or any(map(known.has_alternatives, said)):
        return None
    mentions = [mention for sentence in said for mention in known.affirmed(sentence)]
    asserted = {mention.label for mention in mentions if _ASSERTS.search(mention.before)}
    set_apart = {known.named(folded(phrase)) for phrase in (*emphasized(spoken), *said)} - {None}
    if set_apart:
        foremost = set_apart | asserted
    elif asserted and not _CONTRAST.search(spoken):
        foremost = {mention.label for mention in mentions if not _AS_A_NOUN.search(mention.before)}
    else:
        return None
    denied = {label for sentence in said for label in known.denied(sentence)}
    is_stated = foremost <= {mention.label for mention in mentions} - denied
    return foremost.pop() if len(foremost) == 1 and is_stated else None


def _only_label(said: list[str], known: _LabelSet) -> str | None:
    """The only label that is affirmed at all, or else the only one in a concluding sentence."""
    if said and cues.CONCLUDES.match(said[-1]) and known.is_mentioned(said[-1]):
        said = said[-1:]
    affirmed = {mention.label for sentence in said for mention in known.affirmed(sentence)}
    is_taken_back = any(label in affirmed for sentence in said for label in known.denied(sentence))
    return affirmed.pop() if len(affirmed) == 1 and not is_taken_back else None


def extract_set(
    reply: Any, labels: Sequence[str] | None = None, options: Sequence[str] | None = None
) -> list[str] | None:
    """The items that the reply lists, sorted; None if it says nothing.

    An item is one of `labels`, the letter of one of `options`, or else its text as `extract_text` gives it.

    >>> extract_set("Refund, cancel")
    ['cancel', 'refund']
    >>> extract_set("They want to cancel, and ask for a refund.", ["address", "cancel", "refund"])
    ['cancel', 'refund']
    """
    names = [as_text(label) or "" for label in labels or ()]

    def known(item: Any) -> str | None:
        if options:
            return extract_choice(as_text(item), options)
        return extract_label(as_text(item), names) if names else None

    text = "" if isinstance(reply, COLLECTIONS) else layers(as_text(reply) or "")[-1]
    items = reply if isinstance(reply, COLLECTIONS) else _spelled_items(text)
    if items is None:
        if folded(text) in _NOTHING and not known(text):
            return []
        items = _pieces(text, names)
        # In a bare list, an unknown item is a wrong one. In a sentence, it is only the rest of the sentence.
        if options or any(known(item) and not _is_label(item, names) for item in items):
            items = list(filter(known, items))
        if not items:
            return None
    return sorted({known(item) or comparable(item) for item in items} - {""})


def _spelled_items(text: str) -> Any:
    """The list that the text spells, or else the last one inside it."""
    for spelling in [text, *_IN_BRACKETS.findall(text)[-1:]]:
        if isinstance(found := spelled_structure(spelling), COLLECTIONS):
            return found
    return None


def _pieces(text: str, labels: Sequence[str]) -> list[str]:
    """The text between separators. A list of labels ends where an explanation starts."""
    text = _LEAD_IN.sub("", text)
    for opening in (text.partition("\n\n")[0], text.partition(". ")[0]):
        pieces = _split(opening, labels)
        if pieces and all(_is_label(piece, labels) for piece in pieces):
            return pieces
    return _split(text, labels)


def _split(text: str, labels: Sequence[str]) -> list[str]:
    """A label that holds a separator, as "rock and roll" does, stays whole."""
    whole = []
    for label in sorted(filter(_SEPARATOR.search, labels), key=len, reverse=True):
        text, count = re.subn(re.escape(label), ",", text, flags=re.IGNORECASE)
        whole += [label] if count else []
    pieces = (_BULLET.sub("", piece.strip(" []{}")) for piece in _SEPARATOR.split(text))
    return whole + [unwrapped(piece) for piece in pieces if re.search(r"\w", piece)]


def _is_label(text: str, labels: Sequence[str]) -> bool:
    return folded(text).replace("_", " ") in (folded(label).replace("_", " ") for label in labels)
