"""TF-IDF, as scikit-learn has it. Importing that library would double a selector's time to load."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array

Terms = Iterable[str]


class TfIdf:
    """Unit vectors of the terms that some documents hold. A term's count goes by its logarithm.

    Attributes:
        vectors: Those of the documents that it was made from.
    """

    def __init__(self, documents: Sequence[Terms]) -> None:
        uses = Counter(term for document in documents for term in dict.fromkeys(document))
        self._columns = {term: column for column, term in enumerate(uses)}
        self._rarities = 1 + np.log((1 + len(documents)) / (1 + np.array(list(uses.values()))))
        self.vectors = self.of(documents)

    def of(self, documents: Sequence[Terms]) -> csr_array:
        """Documents by terms. A term that is new counts for nothing."""
        counts = [
            Counter(self._columns[term] for term in each if term in self._columns) for each in documents
        ]
        rows = np.repeat(np.arange(len(counts)), [len(each) for each in counts])
        columns = np.array([column for each in counts for column in each], dtype=np.intp)
        values = (1 + np.log([count for each in counts for count in each.values()])) * self._rarities[columns]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        starts = np.cumsum([0, *map(len, counts)])
        return csr_array((values, columns, starts), shape=(len(counts), len(self._columns)))
