import time

import click
import pytest

from opencode_rx.cli.periods import SINCE, UNTIL

MIDNIGHT, HOUR = 1772323200000, 3_600_000  # 2026-03-01 in UTC


@pytest.mark.parametrize(
    ("text", "since", "until"),
    [
        ("2026-03-01", 0, 24),
        ("20260301", 0, 24),
        ("2026-03-01 09:00", 9, 9),
        ("2026-03-01T09:00+02:00", 7, 7),
    ],
)
def test_a_period_includes_its_first_and_its_last_day(text, since, until):
    assert (SINCE(text), UNTIL(text)) == (MIDNIGHT + since * HOUR, MIDNIGHT + until * HOUR)


def test_an_age_counts_back_from_now():
    assert SINCE("1.5d") == pytest.approx(time.time() * 1000 - 36 * HOUR, abs=HOUR)
    assert SINCE("all") == 0


@pytest.mark.parametrize("text", ["", "30", "01/02/2026", "2026-02-30", "3M", "9" * 20 + "d"])
def test_anything_else_is_refused_with_the_forms_that_work(text):
    with pytest.raises(click.BadParameter, match="30d"):
        SINCE(text)
