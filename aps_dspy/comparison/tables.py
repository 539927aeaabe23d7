"""The results as tables for a terminal, Markdown, LaTeX and CSV."""

from dataclasses import asdict
from typing import Any

from tabulate import tabulate

from aps_dspy.comparison.findings import Findings
from aps_dspy.comparison.markup import latex_table, latex_text, markdown_text
from aps_dspy.data.export import csv_text
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.report import Interval
from aps_dspy.spending.spend import money

Rows = list[dict[str, str]]

METHOD_NOTE = (
    "Intervals are 95%, each on its own. Adjusted p is Holm's, over every pair of methods. "
    "Both cover the choice of test inputs; another seed may compile a better or a worse program."
)


def summary_rows(results: Findings) -> Rows:
    priced = any(s.dollars for s in results.summaries)
    has_seeds = any(len(s.by_seed) > 1 for s in results.summaries)
    return [
        {
            "method": s.method,
            "score": results.number(s.score.mean) if s.score else "none",
            "95% interval": _span(results, s.score),
            **({"by seed": " ".join(map(results.number, s.by_seed))} if has_seeds else {}),
            "compile calls": f"{s.compile_calls:,.0f}",
            "compile tokens": f"{s.compile_tokens:,.0f}",
            **({"compile cost": money(s.compile_dollars)} if priced else {}),
            "calls/input": f"{s.calls:.2f}",
            "tokens/input": f"{s.tokens:,.0f}",
            **({"cost/1,000 inputs": money(s.dollars and 1000 * s.dollars)} if priced else {}),
            "unanswered": str(s.unanswered),
            "cut off": str(s.cut_off),
            "failed": str(s.failed),
        }
        for s in results.summaries
    ]


def difference_rows(results: Findings, leader_only: bool = False) -> Rows:
    return [
        {
            "method": pair.better,
            "against": pair.worse,
            "difference": results.number(pair.gain.mean, "+"),
            "95% interval": _span(results, pair.gain, "+"),
            "wins-losses": f"{pair.wins}-{pair.losses}",
            "test": pair.test,
            "p": f"{pair.p:.3g}",
            "adjusted p": f"{pair.adjusted_p:.3g}",
            "reading": "significant" if pair.significant else "not significant",
        }
        for pair in results.differences
        if not leader_only or results.leader.method in (pair.better, pair.worse)
    ]


def terminal(results: Findings) -> str:
    pairs = difference_rows(results, leader_only=len(results.summaries) > 4)
    tables = [_table(rows, "simple") for rows in (summary_rows(results), pairs) if rows]
    return "\n\n".join([results.verdict, *tables, "\n".join([METHOD_NOTE, *results.caveats])])


def markdown(results: Findings) -> str:
    both = (summary_rows(results), difference_rows(results))
    tables = [
        _table([{k: markdown_text(v) for k, v in row.items()} for row in rows], "pipe")
        for rows in both
        if rows
    ]
    caveats = map(markdown_text, results.caveats)
    return "\n\n".join([markdown_text(results.verdict), *tables, METHOD_NOTE, *caveats]) + "\n"


def latex(results: Findings) -> str:
    both = (summary_rows(results), difference_rows(results))
    return "\n\n".join(_latex_table(rows) for rows in both if rows) + "\n"


def summary_csv(results: Findings) -> str:
    rows = []
    for summary in results.summaries:
        counts = {
            name: value for name, value in summary._asdict().items() if name not in ("score", "by_seed")
        }
        score = summary.score
        scores = {"score": score and score.mean, "low": score and score.low, "high": score and score.high}
        rows.append({"method": summary.method} | scores | counts)
    return csv_text(rows)


def items_csv(results: Findings) -> str:
    return csv_text(
        [
            {
                "method": trial.method,
                "seed": trial.seed,
                **item.model_dump(exclude={"group"}),
                **_outcome_columns(outcome),
                "group": int(group),
            }
            for trial in results.trials
            for item, group, outcome in zip(results.items, results.groups, trial.outcomes, strict=True)
        ]
    )


def _outcome_columns(outcome: Outcome) -> dict[str, Any]:
    """The tokens by model don't fit in one cell. The JSON has them."""
    return {name: value for name, value in asdict(outcome).items() if name != "usage"}


def _table(rows: Rows, style: str) -> str:
    return tabulate(rows, headers="keys", tablefmt=style, disable_numparse=True, colalign=_alignment(rows))


def _latex_table(rows: Rows) -> str:
    body = [list(map(latex_text, row.values())) for row in rows]
    return latex_table(list(map(latex_text, rows[0])), [body], _alignment(rows))


def _alignment(rows: Rows) -> list[str]:
    return ["left" if name in ("method", "against", "test", "reading") else "right" for name in rows[0]]


def _span(results: Findings, interval: Interval | None, sign: str = "") -> str:
    return (
        f"{results.number(interval.low, sign)} to {results.number(interval.high, sign)}" if interval else ""
    )
