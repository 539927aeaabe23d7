"""Invented workloads, on which the manual's examples run with no download of data."""

import calendar
import random
import re
from itertools import product
from typing import Any

import dspy

from aps_dspy.answers import without_thoughts

CITIES = {
    "Australia": "Sydney Melbourne Perth Brisbane Adelaide",
    "Brazil": "Recife Curitiba Manaus Fortaleza Brasilia",
    "Canada": "Toronto Montreal Calgary Ottawa Winnipeg",
    "China": "Shanghai Beijing Shenzhen Chengdu Wuhan",
    "France": "Lyon Marseille Bordeaux Toulouse Paris",
    "Germany": "Munich Hamburg Berlin Cologne Dresden",
    "India": "Mumbai Chennai Kolkata Jaipur Bangalore",
    "Italy": "Milan Naples Turin Florence Rome",
    "Japan": "Osaka Kyoto Tokyo Nagoya Sapporo",
    "Poland": "Warsaw Krakow Gdansk Poznan Wroclaw",
    "Spain": "Madrid Seville Bilbao Barcelona Malaga",
    "Turkey": "Istanbul Ankara Izmir Antalya Bursa",
}
PRODUCTS = ("kettle", "backpack", "lamp", "keyboard", "blender", "tent", "jacket", "printer")
OPINIONS = {
    "positive": ("is excellent", "works perfectly", "was worth every penny", "is the best I have owned"),
    "negative": ("is terrible", "broke after a day", "was a waste of money", "is the worst I have owned"),
}
FURTHER_OPINIONS = (
    *("feels sturdy", "looks lovely", "arrived cracked", "stopped working"),
    *("is better than I feared", "is fine, I suppose", "looks good but is too heavy", "could be cheaper"),
)
REVIEWS = ("This {} {}.", "My new {} {}.", "The {} that I ordered {}.", "Our {} {}, as my sister said.")
MAILBOXES = ("billing", "support", "sales", "press", "office", "orders", "careers", "security")
DOMAINS = (
    "example.com",
    "example.org",
    "example.net",
    "mail.example",
    "shop.example",
    "news.example",
    "bank.test",
    "city.test",
)


def synthetic_examples(split: str = "train") -> list[dspy.Example]:
    """120 examples, of four kinds in turn. No input says what to do with it, so the prompt must.

    The splits "train" and "test" share no input.
    """
    rng = random.Random(0)
    kinds = [
        [
            (f"{year}-{month:02}-{rng.randint(13, 28)}", calendar.month_name[month])
            for year, month in product(range(2015, 2020), range(1, 13))
        ],
        [(city, country) for country, cities in CITIES.items() for city in cities.split()],
        [
            (f"This {thing} {opinion}.", mood)
            for mood in OPINIONS
            for thing, opinion in product(PRODUCTS, OPINIONS[mood])
        ],
        [(f"{mailbox}@{domain}", domain) for mailbox, domain in product(MAILBOXES, DOMAINS)],
    ]
    halves = [rng.sample(kind, 60)[{"train": 0, "test": 1}[split] :: 2] for kind in kinds]
    pairs = [pair for turn in zip(*halves, strict=True) for pair in turn]
    return [dspy.Example(question=text, answer=answer).with_inputs("question") for text, answer in pairs]


def synthetic_reviews(count: int = 400) -> list[dict[str, str]]:
    """A log of up to 512 invented reviews, with no labels. Each is a dict with a `review`."""
    opinions = [*OPINIONS["positive"], *OPINIONS["negative"], *FURTHER_OPINIONS]
    reviews = [form.format(*parts) for form in REVIEWS for parts in product(PRODUCTS, opinions)]
    return [{"review": review} for review in random.Random(0).sample(reviews, count)]


def named_answer(reply: str, question: str) -> str | None:
    """The one month, country, mood or domain in the reply's first line, apart from any echo of the input."""
    line = without_thoughts(reply).partition("\n")[0].casefold().replace(question.casefold(), " ")
    answers = (*calendar.month_name[1:], *CITIES, *OPINIONS, *DOMAINS)
    named = [answer for answer in answers if re.search(rf"\b{re.escape(answer.casefold())}\b", line)]
    return named[0] if len(named) == 1 else None


def synthetic_match(
    gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
) -> bool:
    return named_answer(pred.answer, gold.question) == gold.answer


synthetic_match.extractor = named_answer  # type: ignore[attr-defined]
