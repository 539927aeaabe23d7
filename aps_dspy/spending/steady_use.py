"""What calls would cost in steady use, once the provider's prompt cache is warm.

The first calls that share a prefix find nothing in the cache, and may pay to write to it. Spread over a few
dozen inputs, that would hide what the prefix saves on thousands. So, as in any simulation, the first half of
a series is its warm-up, and is priced by how the second half fared. Whatever never caches, or only now and
then, thus gets just the discount that the provider was seen to give.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from aps_dspy.spending.ledger import Charge


def in_steady_use(runs: Sequence[tuple[Hashable, Sequence[Charge]]]) -> list[list[Charge]]:
    """Each run's charges. The runs come in the order in which they started, each with its variant."""
    steady = [list(charges) for _, charges in runs]
    series: defaultdict[Hashable, list[tuple[int, int]]] = defaultdict(list)
    for run, (variant, charges) in enumerate(runs):
        for call, charge in enumerate(charges):
            series[variant, charge.model, charge.prefix].append((run, call))

    def length(place: tuple[int, int]) -> int:
        return steady[place[0]][place[1]].input_tokens

    for places in series.values():
        half = len(places) // 2
        # How much of a request is cached may depend on its length, so like is paired with like.
        early, late = sorted(places[:half], key=length), sorted(places[half:], key=length)
        for (run, call), (later_run, later_call) in zip(early, late, strict=False):
            steady[run][call] = _cached_like(steady[run][call], steady[later_run][later_call])
    return steady


def _cached_like(cold: Charge, warm: Charge) -> Charge:
    """`cold`, had it read as much from the cache as `warm`, and written the same share of the rest."""
    reads = min(warm.cache_reads, cold.input_tokens)
    written_share = warm.cache_writes / max(warm.input_tokens - warm.cache_reads, 1)
    writes = round(written_share * (cold.input_tokens - reads))
    if (reads, writes) == (cold.cache_reads, cold.cache_writes):
        return cold
    steady = cold._replace(cache_reads=reads, cache_writes=writes)
    if cold.stated and warm.dollars is not None:  # No rates lie behind the provider's own figure.
        size = (cold.input_tokens + cold.output_tokens) / max(warm.input_tokens + warm.output_tokens, 1)
        return steady._replace(dollars=size * warm.dollars)
    if cold.dollars is None or not cold.rates:
        return steady
    saved = cold.rates.input * (steady.cache_saving - cold.cache_saving) / 1e6
    return steady._replace(dollars=cold.dollars - saved)
