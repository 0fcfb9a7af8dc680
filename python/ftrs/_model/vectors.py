"""Vectors of words and texts, and their neighbors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _core
from .._columns import concatenate_results, iter_columns, to_list
from .._options import validate_option
from ..errors import OptionError
from .stored import BaseModel

if TYPE_CHECKING:
    from .stored import Floats


def _is_single_query(term: Any) -> bool:
    """Return whether `term` is one word or one vector, rather than a collection."""
    if isinstance(term, (str, bytes)):
        return True
    first = next(iter(term), "") if hasattr(term, "__len__") else ""
    return hasattr(first, "__float__") and not hasattr(first, "__len__")


class Vectors(BaseModel):
    """The part of `Model` that computes vectors."""

    def _embed(self, texts: Any, as_words: bool, thread: int) -> Floats:
        threads = validate_option("thread", thread)
        return concatenate_results(
            [self._native.embed(part, as_words, threads) for part in iter_columns(texts)]
        )

    def get_word_vector(self, word: Any, thread: int = 0) -> Floats:
        """Return the vector of any word, or an (n, dim) array for several words."""
        if isinstance(word, (str, bytes)):
            return self._native.embed_one(word, True)
        return self._embed(word, True, thread)

    def __getitem__(self, word: Any) -> Floats:
        return self.get_word_vector(word)

    def get_sentence_vector(self, text: str) -> Floats:
        """Return a classifier's hidden vector, or else the mean of the words' unit vectors."""
        return self._native.embed_one(text, False)

    def embed(self, texts: Any, *, thread: int = 0) -> Floats:
        """Return an (n, dim) array of sentence vectors, with NaN for a null."""
        return self._embed(texts, False, thread)

    def _find_nearest(self, terms: tuple[Any, ...], k: int, errors: str, thread: int) -> list[Any]:
        """Return the neighbors for one query or for several. A term is a word or a vector."""
        # As in fastText, any negative k means all words.
        _core.validate_query(min(max(k, -1), 1), 0.0)
        lists = [[term] if _is_single_query(term) else to_list(term) for term in terms]
        if len(set(map(len, lists))) > 1:
            raise OptionError("wordA, wordB and wordC must have the same length")
        max_count, queries = k if 0 < k < 2**31 else 2**31, list(zip(*lists, strict=True))
        results = self._native.find_nearest_words(
            queries, max_count, errors, validate_option("thread", thread)
        )
        return results[0] if all(map(_is_single_query, terms)) else results

    def get_nearest_neighbors(
        self, word: Any, k: int = 10, on_unicode_error: str = "strict", *, thread: int = 0
    ) -> list[Any]:
        """Return the `k` other words nearest to a word or vector, as (cosine, word), best first.

        For several words or vectors, it returns a list of such lists.
        """
        return self._find_nearest((word,), k, on_unicode_error, thread)

    def get_analogies(
        self,
        wordA: Any,
        wordB: Any,
        wordC: Any,
        k: int = 10,
        on_unicode_error: str = "strict",
        *,
        thread: int = 0,
    ) -> list[Any]:
        """Return the `k` other words nearest to A - B + C: words, vectors, or lists of them."""
        return self._find_nearest((wordA, wordB, wordC), k, on_unicode_error, thread)
