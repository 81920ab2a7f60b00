"""The forms in which texts are compared, by the graders, the splits and the audits.

Stored hashes and the graders' scores depend on these functions, so their results must not change.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from metaharness.core.records import Json
from metaharness.core.text import LONG_COMBINING_RUN

Words = tuple[str, ...]

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han have no spaces between words.
_WORD = re.compile(
    rf"[{_UNSPACED}]"  # one character of such a script
    rf"|[^\W_{_UNSPACED}]+"  # a run of other letters and digits
    r"|(?<=\d)[-+*/=<>^](?=\d)"  # the operator in 1+2
    r"|(?<= )[-+*/=<>^](?= \d)"  # the operator in 1 + 2
)
_INNER_APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")


def normalise(value: Json) -> Json:
    """Return a form that is equal for values that differ only in case, spacing or Unicode form."""
    if isinstance(value, str):
        # Unicode normalisation takes quadratic time on a long run of combining marks, so such runs are cut up first.
        pieces = [value] if value.isascii() else LONG_COMBINING_RUN.split(value)
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in pieces)
        return " ".join(text.casefold().split())
    if isinstance(value, list):
        return [normalise(item) for item in value]
    if isinstance(value, dict):
        return {key: normalise(item) for key, item in value.items()}
    return value


def words_of(text: str) -> Words:
    """Split a text into normalised words, without its punctuation."""
    return tuple(_WORD.findall(_INNER_APOSTROPHE.sub("", normalise(text))))


def texts_of(value: Json) -> Iterator[str]:
    """Yield each string, number and boolean inside a JSON value, as text. Keys are left out."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from texts_of(item)
    elif value is not None:
        yield str(value)


def label_spellings(targets: Iterable[str]) -> list[Counter[str]]:
    """Return, for each label, how often each of its spellings occurs."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for target in targets:
        spellings[str(normalise(target))][target] += 1
    return list(spellings.values())


def commonest_labels(targets: Iterable[str]) -> list[str]:
    """Return each label once, in its commonest spelling. Of spellings that tie, the first in sort order wins."""
    return sorted(max(sorted(counts), key=counts.__getitem__) for counts in label_spellings(targets))
