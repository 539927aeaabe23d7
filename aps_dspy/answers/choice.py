"""The option that a reply gives as its final answer."""

import re

from aps_dspy.answers import cues
from aps_dspy.answers.main_number import QuestionHints
from aps_dspy.answers.markup import emphasized, plain_text
from aps_dspy.answers.number import final_number
from aps_dspy.answers.thoughts import split_thoughts
from aps_dspy.answers.verdicts import (
    Options,
    by_letter,
    option_named,
    option_names,
    option_quoted,
    option_valued,
    option_worded,
    verdict,
)

_NEAR = 60  # characters in which a second letter may follow a first
_OPTION = r"(?i:option|choice|letter|answer)"
_LEADING_LETTER = re.compile(
    rf"""(?:(?i:therefore|thus|so|hence|then|clearly|indeed|actually|probably|most|likely|the|{_OPTION})\W{{1,3}}){{0,4}}
    \W{{0,4}}(?:([A-Za-z])(?=\ ?[)\]⟧]|["']?(?:[.,:;!](?!\w)|$))
      |(A)(?=\ (?:[-—(0-9]|because|since|as\b|which|with|is\b|[A-Z][a-z]{{2,20}}:))
      |([B-HJ-Z])(?=\ (?![+*/=])))""",
    re.VERBOSE,
)
_MARKED_LETTER = re.compile(
    rf"\b{_OPTION}(?:\"?:)? [(\[\"']?([A-Z]|[b-z]|a(?! [a-z]))(?![\w'])|(?<![\w)])[(\[]([A-Za-z])[)\]]"
    r"|(?:^|(?<=[a-z,:.] ))([A-Z]|^[a-z])\)"
    r"|\b(?i:choose|pick|select|go with|it's|it is|it must be|it should be|say) ([A-Z])(?=[.,!]|$)"
    r"|\b([A-Z])(?= is (?:correct|right)\b)"
)
_JOINT = r"(?:,? (?:or|and|&|as well as|und|et|y) |, ?| ?[/&+;和或] ?)(?:(?i:option|choice|maybe|possibly) )?"
_ITS_TEXT = r"(?:\. [^(),;.]{1,40}?| \([^()]{1,40}\))"  # After a letter: ". fir" or " (fir)"
_SEVERAL = re.compile(  # "A, C", "(A) or (C)", "A) 27 and C) 90" and "AC", but not "B, I think"
    rf"""\W{{0,2}}(?i:(?:both|either|options?|choices?)\ ){{0,2}}\W{{0,2}}
    (?:([A-Za-z])[)"']?(?-x:{_JOINT}| |(?=\())[("']?([A-Za-z])
        (?=[)"'\]](?!\ is\b)|[.,;]|$|\ (?:and|or|are|because)\b)
      |([A-Z])\)[^(),;]{{1,40}}?(?-x:{_JOINT})\(?([A-Z])\)(?!\ (?:is|was|would|does)\b)
      |([A-Z])(?-x:{_ITS_TEXT}{_JOINT})([A-Z])(?!.{{0,40}}\ is\ )(?-x:{_ITS_TEXT})\.?$
      |([A-Z])([A-Z])[A-Z]{{0,3}}\W{{0,2}}$)""",
    re.VERBOSE,
)
_OPENS_WITH_LETTER = re.compile(r"(?:Option )?\W{0,3}[A-Za-z](?:[).:\]]|,? (?:because|since|[-—])|$)")
_ROLL_CALL = re.compile(r"\b[A-Z](?:, ?[A-Z]){2,25}\b(?:,? (?:and|or) [A-Z]\b)?")
_PICKS = re.compile(
    r"\b(?:closest|nearest|match(?:es|ing)|correspond\w{0,3}|choose|pick|select|go with|is (?:correct|right)"
    r"|(?:which|that|this|it)(?:'s| is) (?:answer )?(?:option|choice))\b",
    re.I,
)
_REJECTS = re.compile(
    r"n't\b|[❌✗]|\b(?:not|cannot|incorrect|wrong|eliminat\w{1,3}|rule[sd]? out|too \w{1,6}|if|unlike)\b"
    rf"|{cues.LOSES.pattern}",
    re.I,
)
_LEADS_TO_NAME = re.compile(r"(?:^|[:=⟦]|\b(?:is|are|be|leaves|with))\W{0,3}(?:(?:the|an?) )?$")
_NO_OPTION_FITS = re.compile(
    r"\b(?:none|not|no)\b[^.]{0,50}\b(?:options?|choices?|listed)\b|\b(?:options|choices)\b[^.]{0,30}(?:\bnot|n't)\b",
    re.I,
)


def extract_choice(reply: str | None, options: Options | None = None) -> str | None:
    """The letter of the option that the reply picks, such as "B"; None if it picks none or several.

    With `options`, such as ["A)27", "B)81"] or ["oak", "fir"], a reply may also pick one by its value or its
    words, and a letter that is not on offer is no answer.

    >>> extract_choice("A train covers it in 81 seconds.", options=["A)27", "B)81"])
    'B'
    """
    thought, spoken = split_thoughts(reply or "")
    offered = by_letter(options)
    if quoted := option_quoted(plain_text(spoken).strip(), offered):
        return quoted
    said = _without_speaker(cues.sentences(spoken), offered)
    if _only_lists(said, offered):
        return None
    letter = _final_choice(said, offered)
    if letter or any(cues.declarations(said)) or any(_picks_nothing(s, offered) for s in said):
        return letter
    declared = _declared_letter(cues.sentences(thought), offered)
    return _emphasized_option(spoken, offered) or (declared[0] if declared else None)


def _only_lists(said: list[str], offered: dict[str, str]) -> bool:
    """Whether the reply is a few options, one a line, and nothing else."""
    letters = [_leading(sentence, offered) for sentence in said[: len(offered) + 1]]
    are_bare = (
        letter and sentence.strip("(")[1:].strip(" ).:") in ("", offered[letter])
        for letter, sentence in zip(letters, said, strict=False)
    )
    return 1 < len(set(letters)) == len(said) and all(are_bare)


def _emphasized_option(spoken: str, offered: dict[str, str]) -> str | None:
    """The option that the first sentence ends on in bold, as in "The conifer is **fir**. The others..."."""
    first = re.split(r"\n|(?<=\*\*\.) |(?<=\.\*\*) ", spoken.strip(), maxsplit=1)[0]
    bold = emphasized(first)
    if len(bold) != 1 or not re.search(r"\b(?:is|are) \*\*[^*]+\*\*\.?$", first) or _REJECTS.search(first):
        return None
    phrase = plain_text(bold[0])
    letter = _marked(phrase, offered) or option_worded(phrase, offered)
    is_qualified = cues.second_thoughts(cues.sentences(spoken)) or re.search(r"\b(?:But|However)\b", spoken)
    return None if is_qualified else letter


def _picks_nothing(sentence: str, offered: dict[str, str]) -> bool:
    return bool(cues.DECLINES.search(sentence) or _NO_OPTION_FITS.search(sentence)) or _names_several(
        sentence, offered
    )


def _without_speaker(said: list[str], offered: dict[str, str]) -> list[str]:
    """In a "Q: ... A: ..." exchange, an opening "A:" only says who speaks, unless option A follows it."""
    if not said or not said[0].startswith("A:"):
        return said
    rest = said[0].removeprefix("A:").strip()
    if offered.get("A"):
        is_option = rest.casefold().startswith(offered["A"].casefold())
    else:
        is_option = len(rest.split()) <= 3 and not said[1:] and not _leading(rest, offered)
    return said if is_option or not (rest or said[1:]) else [rest, *said[1:]][not rest :]


def _names_several(text: str, offered: dict[str, str]) -> bool:
    several = _SEVERAL.match(text)
    letters = {letter.upper() for letter in several.groups() if letter} if several else set()
    return len(letters) > 1 and letters <= offered.keys()


def _final_choice(said: list[str], offered: dict[str, str]) -> str | None:
    """In order of evidence: a verdict, a declared or opening letter, a closing letter, an option's value."""
    declared = (
        verdict(said, option_names(offered), lambda name: option_named(name, offered))
        or _declared_letter(said, offered)
        or _opening_letter(said, offered)
    )
    if not declared:
        return _mentioned_letter(said, offered) or _described_option(said, offered)
    letter, position = declared
    doubts = cues.second_thoughts(said[position + 1 :])
    if cues.is_withdrawn(doubts):
        return _mentioned_letter(doubts, offered) or _described_option(doubts, offered)
    return _mentioned_letter(doubts, offered) or letter


def _declared_letter(said: list[str], offered: dict[str, str]) -> tuple[str | None, int] | None:
    """The last declared option and its sentence. The option is None if several are declared at once."""
    for claim, position, _ in cues.declarations(said):
        quoted = option_quoted(claim, offered)  # An option's own words may look like letters: "B cells".
        if _names_several(claim, offered):
            return quoted, position
        if letter := _leading(claim, offered) or _marked(claim, offered):
            return quoted or letter, position
    return None


def _opening_letter(said: list[str], offered: dict[str, str]) -> tuple[str, int] | None:
    """A reply that starts with its choice, and is not going through the options in turn."""
    if not said or not _OPENS_WITH_LETTER.match(said[0]):
        return None
    letter = None if _names_several(said[0], offered) else _leading(said[0], offered)
    if not letter or _REJECTS.search(said[0][:30]) or _is_listed(said, 0, offered):
        return None
    return letter, 0


def _mentioned_letter(said: list[str], offered: dict[str, str]) -> str | None:
    """The last letter that a sentence picks out, or one that the closing sentence names."""
    said = cues.without_afterthoughts(said)
    for i in reversed(range(len(said))):
        is_bare = re.fullmatch(r"(?:(?:So|Thus|Hence|Therefore),? )?\W{0,3}[A-Za-z]\W{0,2}", said[i])
        letter = _marked(said[i], offered) or (
            is_bare and not _REJECTS.search(said[i]) and _leading(said[i], offered)
        )
        if not letter or cues.only_plans(said[i]) or _names_several(said[i], offered):
            continue
        is_closing = i == len(said) - 1 or (i >= len(said) - 3 and cues.CONCLUDES.match(said[i]))
        if _PICKS.search(said[i]) or (
            is_closing
            and not cues.breaks_off(said[i])
            and not _is_listed(said, i, offered)
            and not _only_discusses(said[: i + 1], offered)
        ):
            return letter
    return None


def _only_discusses(said: list[str], offered: dict[str, str]) -> bool:
    """Whether the last sentence just says something of an option, while another is still in the running.

    Coming last is then no sign that it was picked.
    """
    names, last = option_names(offered), said[-1]
    mentions = [name for name in names.finditer(last) if option_named(name[0], offered)]
    if not mentions or (cues.CONCLUDES.match(last) and not _REJECTS.search(last)):
        return False
    name = mentions[-1]
    is_arrived_at = _LEADS_TO_NAME.search(last[max(0, name.start() - _NEAR) : name.start()])
    if is_arrived_at and not re.match(r"\W{0,2} [a-z]|'s", last[name.end() :]):
        return False
    standing = (sentence for sentence in said[:-1] if not _REJECTS.search(sentence))
    rivals = {option_named(rival, offered) for sentence in standing for rival in names.findall(sentence)}
    return bool(rivals - {None, option_named(name[0], offered)})


def _described_option(said: list[str], offered: dict[str, str]) -> str | None:
    """The one option whose words or value the reply ends on."""
    spoken = cues.without_afterthoughts(said)
    claims = [declared.claim for declared in cues.declarations(said)][:1]
    is_discussion = bool(spoken) and _only_discusses(spoken, offered)
    for claim in claims + ([] if is_discussion else spoken[-1:]):
        if _NO_OPTION_FITS.search(claim) and not re.match("(?i)none of (?:these|the above)\\W*$", claim):
            return None
        if cues.breaks_off(claim):
            continue
        if letter := option_worded(_without_compared(claim, offered), offered):
            return letter
    if is_discussion and any(text[:1].isalpha() and text in spoken[-1] for text in offered.values()):
        return None  # The 2 of "Draft 2" is no result.
    if said and _is_listed(said, len(said) - 1, offered):
        return None
    found = final_number(said, QuestionHints())
    return option_valued(found.value, offered) if found and not found.is_listed else None


def _leading(text: str, offered: dict[str, str]) -> str | None:
    """The letter that the text starts with, perhaps after words such as "therefore option"."""
    match = _LEADING_LETTER.match(text)
    return _letter(match, offered) if match else None


def _marked(sentence: str, offered: dict[str, str]) -> str | None:
    """The one letter that the sentence writes as an option and does not reject."""
    sentence = _ROLL_CALL.sub("", sentence)
    starts = (match.start(match.lastindex or 0) for match in _MARKED_LETTER.finditer(sentence))
    if any(_names_several(sentence[i : i + _NEAR], offered) for i in starts) and not _REJECTS.search(
        sentence
    ):
        return None
    clauses = re.split(r",? \b(?:but|so|because|since|while)\b|[,;] ", sentence)
    kept = (_without_compared(clause, offered).strip() for clause in clauses)
    letters = {
        _letter(match, offered)
        for clause in kept
        if not _REJECTS.search(clause) or re.search(r"\b(?:is|are) \(?[A-Za-z]\)", clause)
        for match in _MARKED_LETTER.finditer(clause)
    } - {None}
    return letters.pop() if len(letters) == 1 else None


def _without_compared(text: str, offered: dict[str, str]) -> str:
    """Without the option in "It is shorter than Draft (b)"."""
    names = option_names(offered).pattern
    return re.sub(rf"(?i:{cues.COMPARED_WITH.pattern}) (?:(?:that|the one) (?:of|in) )?{names}", "", text)


def _is_listed(said: list[str], i: int, offered: dict[str, str]) -> bool:
    """Whether the sentence is one line of a walk through the options."""
    nearby = [s for s in said[max(0, i - 4) : i + 5] if re.match(r"(?i:option |\(?[a-z][).:] ?\S)", s)]
    letters = sorted({letter for s in nearby if (letter := _leading(s, offered))})
    heads = [_leading(s, offered) for s in nearby]
    return (
        said[i] in nearby
        and len(letters) > 1
        and heads == sorted(heads, key=str)
        and len(set(heads)) == len(heads)
    )


def _letter(match: re.Match[str], offered: dict[str, str]) -> str | None:
    """The matched letter if it is on offer. With no options given, a small i or x is something else."""
    letter = match[match.lastindex or 0]
    is_offered = letter.upper() in offered and (letter < "i" or offered[letter.upper()])
    return letter.upper() if is_offered else None
