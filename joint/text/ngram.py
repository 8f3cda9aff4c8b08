"""Word n-gram models in ARPA format, by interpolated Kneser-Ney smoothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from joint.text.scripts import split_words

START, END, UNKNOWN = "<s>", "</s>", "<unk>"

Ngram = tuple[str, ...]


def generate_arpa_lines(texts: Iterable[str], order: int = 4) -> Iterator[str]:
    """Yield the ARPA lines of an `order`-gram model of the sentences `texts`. A Han or kana character is a word."""
    counts = _count_ngrams(texts, order)
    counts[0][(UNKNOWN,)] = 0
    probabilities: dict[Ngram, float] = {(): 1 / len(counts[0])}
    backoffs: dict[Ngram, float] = {}
    for ngrams in counts:
        discount = _estimate_discount(ngrams)
        totals, successor_counts = defaultdict[Ngram, int](int), defaultdict[Ngram, int](int)
        for ngram, count in ngrams.items():
            totals[ngram[:-1]] += count
            successor_counts[ngram[:-1]] += count > 0
        backoffs |= {context: discount * successor_counts[context] / total for context, total in totals.items()}
        for ngram, count in ngrams.items():
            discounted = max(count - discount, 0) / totals[ngram[:-1]]
            probabilities[ngram] = discounted + backoffs[ngram[:-1]] * probabilities[ngram[1:]]
    counts[0][(START,)], probabilities[(START,)] = 0, 1e-99

    yield "\\data\\"
    yield from (f"ngram {length}={len(ngrams)}" for length, ngrams in enumerate(counts, 1))
    for length, ngrams in enumerate(counts, 1):
        yield f"\n\\{length}-grams:"
        for ngram in sorted(ngrams):
            backoff = f"\t{math.log10(backoffs[ngram]):.6f}" if ngram in backoffs else ""
            yield f"{math.log10(probabilities[ngram]):.6f}\t{' '.join(ngram)}{backoff}"
    yield "\n\\end\\"


def _count_ngrams(texts: Iterable[str], order: int) -> list[Counter[Ngram]]:
    """Count n-grams per order. Lower orders hold continuation counts, except for n-grams that start a sentence."""
    counts = [Counter[Ngram]() for _ in range(order)]
    for text in texts:
        words = (START, *split_words(text), END)
        for end in range(2, len(words) + 1):
            ngram = words[max(end - order, 0) : end]
            counts[len(ngram) - 1][ngram] += 1
    for length in range(order - 1, 0, -1):
        counts[length - 1].update(ngram[1:] for ngram in counts[length])
    return [ngrams for ngrams in counts if ngrams]


def _estimate_discount(ngrams: Counter[Ngram]) -> float:
    """Return Ney's discount n1 / (n1 + 2 n2), clipped to [0.1, 0.95] for very small corpora."""
    count_of_counts = Counter(ngrams.values())
    return min(max(count_of_counts[1] / (count_of_counts[1] + 2 * count_of_counts[2] or 1), 0.1), 0.95)
