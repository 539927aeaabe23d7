import pytest

from aps_dspy.answers import extract_number

NOTATION = [
    ("18", "18"),
    (" 29.\n", "29"),
    ("$29.00", "29"),
    ("$1,260.50", "1260.5"),
    ("Rs. 1,20,000", "120000"),
    ("Rs.360", "360"),
    ("12\u202f500 euros", "12500"),
    (".5", "0.5"),
    ("007", "7"),
    ("-0.0", "0"),
    ("31%", "31"),
    ("The balance is −3.", "-3"),
    ("The balance is -$3.", "-3"),
    ("The balance is $-3.", "-3"),
    ("It falls to –4°C.", "-4"),
    ("She is at negative 7.", "-7"),
    ("10 - 12 = -2", "-2"),
    ("10-3=7", "7"),
    ("１８", "18"),
    ("1/2", "0.5"),
    ("400/11", "36.363636"),
    ("It takes 2 1/2 hours.", "2.5"),
    ("It takes 2½ hours.", "2.5"),
    ("¾", "0.75"),
    (r"$\frac{3}{4}$", "0.75"),
    (r"\boxed{-\dfrac{1}{3}}", "-0.333333"),
    (r"\boxed{2\frac{1}{4}}", "2.25"),
    (r"\boxed{\frac12}", "0.5"),
    (r"\boxed{70{,}000}", "70000"),
    (r"\boxed{\$10,\!000}", "10000"),
    (r"\boxed{\text{\textbf{42} apples}}", "42"),
    (r"\boxed{x = 12}", "12"),
    (r"\boxed{25 \text{ cm}^2}", "25"),
    ("The area is 25 m².", "25"),
    (r"\boxed{1.5 \times 10^{3}}", "1500"),
    ("They raise $2.5 million.", "2500000"),
    ("She arrives at 2:00 pm.", "2"),
    ("He earns $15/hour.", "15"),
    ("It weighs 10kg.", "10"),
    ("The total is *18*.", "18"),
    ("Twelve.", "12"),
    ("The answer is forty-two.", "42"),
    ("She has one hundred and five marbles.", "105"),
    ("The answer is two thousand three hundred.", "2300"),
    ("The answer is minus three.", "-3"),
    ("The answer is three point five.", "3.5"),
    ("It takes two and a half hours.", "2.5"),
    ("The answer is three quarters.", "0.75"),
    ("The answer is one half.", "0.5"),
    ("The answer is a hundred.", "100"),
    ("There are zero apples left.", "0"),
    ("Only one apple is left.", "1"),
    ("Three plus four is seven.", "7"),
    ("She had five pens and lost two. So she has three pens left.", "3"),
]

DECLARED = [
    ("The answer is 18 dollars for 2 days.", "18"),
    ("The answer is 18 (9 eggs * $2 = $18).", "18"),
    ("The answer is 18, since 9 + 9 = 18 and 2 are spare.", "18"),
    ("The answer is 9 * 2 = 18.", "18"),
    ("The answer is 5, not 7.", "5"),
    ("The answer is not 5 but 7.", "7"),
    ("The answer to part 2 is 40.", "40"),
    ("So 18 is the answer. It took 3 steps.", "18"),
    ("9 * 2 = 18\n#### 18", "18"),
    ("#### 1. Add\n3 + 4 = 7\n#### 2. Double\n7 * 2 = 14", "14"),
    ('{"answer": 18, "confidence": 0.9}', "18"),
    ('```json\n{"answer": "$18", "reason": "9 eggs at 2 each"}\n```', "18"),
    ("<answer>\n18\n</answer> in 2 steps", "18"),
    ("[[ ## reasoning ## ]]\n9 eggs\n\n[[ ## answer ## ]]\n18\n\n[[ ## completed ## ]]", "18"),
    ("### Final Answer\n\n**18**\n\nIt took 3 steps.", "18"),
    ("**Final Answer:** She earns **$18** a day. This includes the 2 tips.", "18"),
    ("Answer:\r\nEggs = 16 - 7 = 9\r\nMoney = 9 * 2 = 18\r\n", "18"),
    ("The answer is 18.\n\nShe lays 16 eggs, eats 3 and", "18"),
    ("If the answer is 5, she has 10 left. But 12 - 4 = 8. So she has 8.", "8"),
    ("The answer is 18. I hope this helps! Ask me 1 more.", "18"),
    ("18\n\nShe has 9 eggs and sells each for 2 dollars.", "18"),
]

CORRECTED = [
    ("The answer is 12. Wait, I forgot the tax. The answer is 14.", "14"),
    ("The answer is 12. Actually, 7 + 7 = 14, so she has 14.", "14"),
    ("The answer is 12, wait, no, 14.", "14"),
    (r"\boxed{12} Oops, I made a mistake. It should be 14.", "14"),
    ("The answer is 12. No, that's wrong. Let me start over with", None),
    ("The answer is 12. Wait, let me check: 12 - 5 = 7. Yes, that is right.", "12"),
    ("The answer is 12. Wait, let me check that", "12"),
    ("She has 12. Sorry, I mean 14.", "14"),
]

CONCLUDED = [
    ("72, in total, so", "72"),
    ("In 3 years, Tom will be 13 years old.", "13"),
    ("The 3 friends each get **4** apples.", "4"),
    ("It takes 12 minutes to read 10 pages.", "12"),
    ("For a 5-day week she earns $400.", "400"),
    ("6 * 7 = 42. So 6 boxes hold 42 pens.", "42"),
    ("She has 18 left (25 - 7 = 18), after 2 days.", "18"),
    ("9 / 2 = 4.5, which rounds up to 5 buses.", "5"),
    ("The mean is 3.33, rounded to 2 decimal places.", "3.33"),
    ("He has 3 + 4 = 7 red ones, for a total of 12 balls.", "12"),
    ("She pays $26.\n\nCheck: 26 * 0.75 = 19.5, as given.", "26"),
    ("She pays $26.\n\nNote: with tax it would be $28.", "26"),
    ("Note that a dozen is 12.\n12 * 3 = 36", "36"),
    ("Ann has 5 pens.\nNote that each box holds 2.\n5 * 2 = 10", "10"),
    ("4 * 5 = 20. That is the cost for one child.", "20"),
    ("She has 8 left. Let me know if you want 2 more examples!", "8"),
    ("Step 1: 3 + 4 = 7.\nStep 2: Tom has 14 apples.", "14"),
    ("We multiply 6 by 7 to get 42.", "42"),
    ("He had 9 pens.\n\nQuestion: how many are left?\n\n9 - 2 = 7", "7"),
    ("| item | cost |\n|---|---|\n| pen | 3 |\n| **Total** | **12** |", "12"),
    ("<think>17</think>18", "18"),
    ("The answer is 17?</think>It is 18.", "18"),
    ("<think>So the answer is 18.</think>", "18"),
]

RAMBLING = [
    ("3 + 4 = 7. So Tom has 7 pens. So Tom has 7 pens. So Tom has 7 pens. So Tom h", "7"),
    ("The answer is 125.\nThe answer is 125.\nThe answer is 12", "125"),
    ("The answer is 7.\n\nQuestion: Ann has 3 cats and gets 2. How many?\nThe answer is 5.", "7"),
    ("3 + 4 = 7. Therefore, Tom has 7 pens.\n\nThis kind of problem teaches children how", "7"),
    ("Tom has 7 pens. Here's how:\n\nHe starts with 3 and", "7"),
    ("7 pens.\n\nTom starts with 3 and then", "7"),
]

UNANSWERED = [
    None,
    "",
    " \n",
    "<think>maybe 18",
    "<think>The answer is 18. But",
    "I don't know.",
    "No one can say.",
    "Sorry, I can't help with these 2 questions.",
    "Tom has 3 pens. The total cannot be determined.",
    "We need more information. For example, if he had 5 pens, he would have 8.",
    "She has 16 - 3 = 13 eggs. Next, we subtract the 4 that she bakes.",
    "She has 16 - 3 = 13 eggs. Then 13 - 4 =",
    "She has 16 - 3 = 13 eggs. Then 13 - 4",
    "She has 16 - 3 = 13 eggs.\n\nStep 2:",
    "1. She has 16 eggs.\n2. She keeps 16 - 3 = 13.\n3.",
    "She has 16 - 3 = 13 eggs. She sells 2 of the remaining",
    "She has 13 eggs. The answer is",
    "She has 13 eggs.\n\\[ 13 - 4 = 9",
    "So Tom has 2x + 3 pens.",
    "The answer is 5 + y.",
    "Therefore the two trains never meet.",
    "How many of the 5 are left?",
    "9" * 5000,
]


@pytest.mark.parametrize(("reply", "expected"), NOTATION + DECLARED + CORRECTED + CONCLUDED + RAMBLING)
def test_reads_the_final_number(reply, expected):
    assert extract_number(reply) == expected


@pytest.mark.parametrize("reply", UNANSWERED, ids=lambda reply: repr(reply)[:60])
def test_a_reply_without_an_answer_gives_none(reply):
    assert extract_number(reply) is None


@pytest.mark.parametrize(
    ("question", "reply", "expected"),
    [
        ("What do 16 glasses cost at $4?", "16 glasses cost $64.", "64"),
        ("Ann had 20 pens and lost 2. How many are left?", "She has 18. She had 20 and lost 2.", "18"),
        ("Ann shares 25 pens among 5 people. How many each?", "25 / 5 = 5. Each gets 5.", "5"),
        ("Toys cost $7 and Bo has $21. How many toys?", "Since 3 * 7 = 21, Bo can buy 3 toys.", "3"),
        ("What place is Bo in?", "Bo ends up 6th.", "6"),
        ("How many cows are there?", "There are 12 hens and 7 cows.", "7"),
        ("Ann walks for 3 days. How far?", "She walks twelve miles in 3 days.", "12"),
        ("Ann had 4 pens and lost none. How many?", "4", "4"),
    ],
)
def test_the_question_tells_the_answer_from_repeated_numbers(question, reply, expected):
    assert extract_number(reply, question) == expected
