"""TF-IDF vectors of the text columns of a catalogue, in any script."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

MAX_CELL_LENGTH = 300
"""The number of characters that are read from a cell, so that descriptions bound memory and do not outweigh titles."""
CHUNK_ROWS, SAMPLE_ROWS = 10_000, 2000
UNSPACED_CHARACTERS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that have no spaces between words. Their terms are pairs of characters."""
TOKEN_PATTERN = rf"[{UNSPACED_CHARACTERS}]+|[\w--[_{UNSPACED_CHARACTERS}]]+"
WORD_PATTERN = rf"^\p{{P}}*\p{{L}}[\p{{L}}\p{{M}}'\u2019_-]*\p{{P}}*$|^[^:]*[{UNSPACED_CHARACTERS}]{{2}}"


def select_text(catalogue: pl.DataFrame) -> pl.DataFrame:
    """Return the columns `item_id` and `text` of the items that have any text, sorted by id.

    The text joins `title`, `category` and every other string column that `_is_text` accepts.
    """
    catalogue = catalogue.sort("item_id")
    columns = catalogue.drop("item_id").select(pl.col(pl.String))
    names = sorted(
        column.name for column in columns if column.name in ("title", "category") or _is_text(column)
    )
    cells = [pl.col(name).str.slice(0, MAX_CELL_LENGTH) for name in names] or [pl.lit("")]
    text = pl.concat_str(cells, separator=" ", ignore_nulls=True).str.normalize("NFKC").str.to_lowercase()
    return catalogue.select("item_id", text=text).filter(pl.col("text").str.contains(TOKEN_PATTERN))


def vectorize_items(catalogue: pl.DataFrame, item_ids: pl.Series) -> sp.csr_array:
    """Return a float32 TF-IDF row of unit length for each of `item_ids`, or a zero row for an item without text.

    Terms and their frequencies come from all of `catalogue`, so a row does not depend on the other `item_ids`.
    """
    return vectorize_texts(select_text(catalogue), item_ids)


def vectorize_texts(texts: pl.DataFrame, item_ids: pl.Series) -> sp.csr_array:
    """`vectorize_items` for the result of `select_text`."""
    from sklearn.feature_extraction.text import TfidfTransformer

    if texts.is_empty():
        return sp.csr_array((len(item_ids), 1), dtype=np.float32)
    token_counts, tokens = _count_terms(_iterate_tokens(texts["text"]), list)
    unspaced_tokens = set(tokens.filter(tokens.str.contains(f"[{UNSPACED_CHARACTERS}]")))
    term_counts, _ = _count_terms(
        tokens, lambda token: _list_ngrams(token, 2) if token in unspaced_tokens else [token]
    )
    vectors = TfidfTransformer(sublinear_tf=True).fit_transform(token_counts @ term_counts)
    vectors.resize(len(texts) + 1, vectors.shape[1])  # the last row is that of the items without text
    rows = item_ids.replace_strict(texts["item_id"], np.arange(len(texts)), default=len(texts))
    return sp.csr_array(vectors[rows.to_numpy().astype(np.int64)], dtype=np.float32)


def _is_text(column: pl.Series) -> bool:
    """Whether most tokens of `column` are words, unlike those of prices, times, URLs and codes, and it is no flag."""
    cells = column.drop_nulls()
    sample = cells.gather_every(1 + len(cells) // SAMPLE_ROWS).str.slice(0, MAX_CELL_LENGTH)
    tokens = sample.str.extract_all(r"[^\s|,;>]+").explode().drop_nulls()
    return 2 * tokens.str.contains(WORD_PATTERN).sum() > len(tokens) and cells.n_unique() > 2


def _iterate_tokens(texts: pl.Series) -> Iterator[list[str]]:
    # Unlike Python's, the regular expressions of Polars know scripts, and keep combining marks in a word.
    for start in range(0, len(texts), CHUNK_ROWS):
        yield from texts.slice(start, CHUNK_ROWS).str.extract_all(TOKEN_PATTERN).to_list()


def _list_ngrams(token: str, length: int) -> list[str]:
    return [token[start : start + length] for start in range(max(1, len(token) - length + 1))]


def _count_terms(
    documents: Iterable[Any], list_terms: Callable[[Any], list[str]]
) -> tuple[sp.csr_array, pl.Series]:
    """Return the counts of shape (documents, terms), and the sorted terms."""
    from sklearn.feature_extraction.text import CountVectorizer

    vectorizer = CountVectorizer(analyzer=list_terms, dtype=np.float32)
    counts = sp.csr_array(vectorizer.fit_transform(documents))
    return counts, pl.Series(vectorizer.get_feature_names_out(), dtype=pl.String)
