"""The phrases that tell what a sentence is doing. All are matched against plain text.

They are English, but for "the answer is", which is known in about ten languages.
"""

import re


def _cue(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_VERBS = (
    "find|figure|calculate|compute|determine|solve|add|subtract|multiply|divide|substitute|simplify|convert"
    "|set up"
)
_LEAD_IN = r"\W{0,5}(?:(?:so|now|next|then|finally|first|and|but),? ){0,2}"

ANSWER_IS = _cue(
    r"\b(?:answer|(?:correct|closest|nearest|best|right|final|my) (?:option|choice)"
    r"|final result)(?: choice| option)?"
    r"(?: (?:to|for|in|of|among|from|based|that|here) [^:=]{0,60}?)?(?: \([^()]{1,30}\))?"
    r"(?:,? (?:therefore|then|thus),?)?"
    r"(?: (?:is|would be|should be|must be|will be|remains|(?:seems|appears"
    r"|has) to be)\b ?:?| ?(?:=>|->|[:=→])| -(?= )|(?<![.!])$)"
    r"|(?:答案|答え|正解|정답)(?: ?(?:应该|应)?[是为為は은:：]){1,2}|故选:?|^选(?=[A-Z])"
    r"|\b(?:antwort|réponse|respuesta|resposta|risposta|antwoord|ответ|उत्तर|الإجابة)"
    r"(?: (?:correcte|correcta|correta|corretta|finale?))?(?: (?:ist|lautet|est|es|é|è|is|هي)\b ?:?| ?:)"
)
IS_THE_ANSWER = _cue(
    r" (?:is|as) (?:the|my|our) (?!wrong|incorrect|worse|weaker|inferior|less\b)(?:\w{1,12} ){0,2}"
    r"(?:answer|option|choice)\b"
)
CONCLUDES = _cue(
    r"\W{0,5}(?:therefore|thus|hence|so|in (?:conclusion|total|summary|all)|altogether|overall"
    r"|(?:this|that) means)\b"
)
# What another is measured against is not what the sentence is about.
COMPARED_WITH = _cue(
    r"\b(?:than|compared (?:to|with)|in (?:comparison|contrast) (?:to|with)|as opposed to)\b"
)
LOSES = _cue(
    r"\b(?:(?:is|was) (?:\w{2,12}ly |much |the )?(?:worse|inferior|weaker|wrong)|fails|falls short)\b"
)
SOME_ANSWER = _cue(r"\b(?:an?|no) (?:[\w,]{1,15} ){0,3}$")  # "It gives a clear answer" announces none.
SUPPOSES = _cue(
    r"\b(?:if|whether|suppose|assume|thought?|said|(?:check|verify) \w{2,4}) (?:that )?(?:\w{1,8} ){0,2}$"
    r"|\b(?:each|every|per) (?:\w{1,10} )?$"  # "Each right answer is worth 2 points."
)

DOUBTS = _cue(r"\b(?:wait|actually|hold on|on second thought|recalculat|re-?evaluat|reconsider)")
RETRACTS = _cue(
    r"^no[,.!]|\b(?:oops|sorry|correction|my (?:mistake|bad)|I(?:'ve"
    r"| have)? made an? (?:\w{1,12} )?(?:mistake|error)"
    r"|I (?:was wrong|forgot|meant?|mis\w{1,12}|apologi[sz]e)|scratch that"
    r"|(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct)))\b"
)
CONFIRMS = _cue(r"^yes\b|\b(?:checks out|confirm|still|same|(?:'s|is|was|seems|looks) (?:correct|right))")
DECLINES = _cue(
    r"\b(?:cannot|can't|can not|unable to|impossible to|not possible to|no way to) (?:be |\w{1,15}ly ){0,2}"
    r"(?:determin|calculat|solv|answer|find|found|comput|know|provid|give an|say|tell|help|assist)"
    r"|(?:\bnot|n't|\binsufficient|\bneed|\bwithout|\bmissing"
    r"|\bprovide)(?: \w{1,12}){0,2} (?:information|details)\b"
    r"|\bI (?:don't|do not) know|\bI(?:'m| am) not sure|\bno (?:valid |unique )?(?:solution|answer)\b"
    r"|\b(?:problem|question) (?:does not|doesn't) (?:say|state|specify|provide|give)"
)

ASIDE = _cue(
    _LEAD_IN
    + r"(?:(?:let's|let us|let me|we can|you can|to|as a|quick|sanity|please|just) ){0,2}(?:double.)?"
    r"(?:check(?:ing)?|verify(?:ing)?|verification|confirm|note|remember|keep in mind"
    r"|for (?:example|instance)"
    r"|by the way|if (?:instead|you(?:'d| would)? (?:meant?|want|like|can|have any))|want me to|shall I"
    r"|(?:this|that) (?:includes|assumes|is because)|confidence(?: score)?(?=\"?:))\b"
)
COURTESY = _cue(
    r"\b(?:hope (?:this|that|it)|let me know|feel free|would you like|do you want|thank|good luck)"
)
EXPLAINS = _cue(r"\W{0,5}(?:explanation|reasoning|because|here(?:'s| is) (?:how|why|the))\b")

PLANS = _cue(
    rf"^{_LEAD_IN}(?:let's|let us|let me|to (?:get|{_VERBS})|{_VERBS})\b"
    rf"|\b(?:we|I|you)(?: now| just| still)?(?: can| need to| have to| must| will"
    rf"|'ll)?(?: now)? (?:use|do this|{_VERBS})\b"
)
GIVES_RESULT = _cue(
    r"=|\b(?:gives?|giving|gets?|getting|got|equals?|is|are|be|leaves|leaving|makes?"
    r"|yields?|obtain|results? in"
    r"|total of|find that|into)(?: us| you)?:? -?[0-9]"
)
_NEEDS_MORE = (
    "the|a|an|of|to|is|are|was|were|be|and|or|but|by|for|from|with|that|which|we|he|she|they|has|have|had"
    "|will|can|would|so|if|as|than|at|his|their|its|these|those|per|every|into|between|because|since|when|then"
    "|gives|equals|makes|gets|needs|costs"
)
DANGLES = re.compile(
    rf"(?:[-+*/=(\[{{,:;^\\?…<]|\\[a-z]{{1,20}}|\.\.\.|^(?:Now|Next|Then|So|The|If)|\b(?:{_NEEDS_MORE})"
    r"|(?<!s)[a-z] in|[a-z]'s)$"
)
