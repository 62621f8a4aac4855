"""BM25 search over documents."""

import re
from collections.abc import Sequence

import numpy as np

_WORD = re.compile(r"\w+")
MAX_QUERY = 1_000  # characters; the rest of a query is ignored


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


class Index:
    def __init__(self, documents: Sequence[str]) -> None:
        import bm25s  # slow to import, and `textenvs list` doesn't need it

        self.documents = documents
        self._bm25 = bm25s.BM25(dtype="float64")
        self._bm25.index([words(document) for document in documents], show_progress=False)

    def search(self, query: str, count: int) -> list[int]:
        """Return the positions of the best documents that share a word with the query. Ties keep corpus order."""
        known = [word for word in words(query[:MAX_QUERY]) if word in self._bm25.vocab_dict]
        if not known:
            return []
        scores = self._bm25.get_scores(known).round(9)  # so that the order of additions can't break a tie
        matches = np.flatnonzero(scores > 0)
        return matches[np.argsort(-scores[matches], kind="stable")[:count]].tolist()
