"""Amounts are read as people write them, and an ambiguous one is refused with its cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaharness.core import amounts

pytestmark = pytest.mark.unit


@pytest.mark.parametrize(
    ("parse", "amount", "texts"),
    [
        (amounts.seconds, 5400, ["1.5h", "90 minutes", "1 hour 30 min", "1 Hour and 30 mins", "1h, 30m", "1:30:00"]),
        (amounts.dollars, 1000, ["$1,000", "1000 USD", "1000$", "US$1000", "USD 1 000", "1000 dollars", "$1k"]),
        (amounts.count, 2_000_000, ["2 million", "2e6", "2,000k"]),
        (amounts.size, 2**31, ["2GB", "2 GiB", "2Gi", "2048m"]),
    ],
)
def test_spellings_of_an_amount(parse, amount, texts):
    assert {text: parse(text) for text in texts} == dict.fromkeys(texts, amount)


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (amounts.dollars, "1,5", "decimals or thousands"),
        (amounts.dollars, "0,500", "decimals or thousands"),
        (amounts.seconds, "1,5h", "decimals or thousands"),
        (amounts.count, "100.000", "decimals or thousands"),
        (amounts.dollars, "€20", "US dollars"),
        (amounts.dollars, "20 EUR", "US dollars"),
        (amounts.dollars, "-$5", "negative"),
        (amounts.seconds, "1:30", "write the units"),
        (amounts.seconds, "1e308s 1e308s", "too large"),
        (amounts.count, "1e999", "too large"),
        (amounts.seconds, "1h " * 100_000 + "!", "the value is not an amount"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_amount_is_refused_with_its_cause(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@given(st.text("019.,_ e-$:hmk", max_size=12) | st.integers(-(10**400), 10**400) | st.floats())
def test_an_amount_is_finite_or_refused(value):
    for parse in (amounts.dollars, amounts.count, amounts.seconds, amounts.size):
        try:
            assert 0 <= parse(value) < float("inf")
        except ValueError as error:
            assert " is not a" in str(error)


def test_numbers_and_units():
    assert [amounts.seconds(text) for text in (90, "90s", "1h30m", "1.5 min", "1h 30m")] == [90, 90, 5400, 90, 5400]
    assert [amounts.dollars(text) for text in (20, "$20", "$1,200.50")] == [20, 20, 1200.5]
    assert [amounts.count(text) for text in ("500k", "1.1M", "2_000")] == [500_000, 1_100_000, 2000]
    for parse, text in (
        (amounts.dollars, "1,50"),
        (amounts.count, 2.5),
        (amounts.seconds, "1h30"),
        (amounts.size, True),
    ):
        with pytest.raises(ValueError, match="is not a"):
            parse(text)


def test_small_amounts_are_shown_with_two_significant_digits():
    assert [amounts.show_score(score) for score in (0.5, 0.00123, -1e-12, None)] == ["0.500", "0.0012", "0.000", ""]
    assert [amounts.show_dollars(usd) for usd in (0, 1234.5, 0.00456)] == ["$0.00", "$1,234.50", "$0.0046"]
    assert [amounts.show_seconds(total) for total in (45, 125, 5400)] == ["45s", "2m05s", "1h30m"]
