import time
from datetime import UTC, date, datetime, timedelta

import pytest

from opencode_rx import OptionError
from opencode_rx.events.times import to_millis


def test_each_form_gives_milliseconds_since_1970():
    assert to_millis(date(1970, 1, 2)) == to_millis(86_400_000) == 86_400_000
    assert to_millis(datetime(2026, 3, 1, 0, 0, 0, 123_000, UTC)) == 1772323200123
    assert to_millis(datetime.fromtimestamp(1772323200)) == 1772323200000
    assert to_millis(timedelta(days=1)) == pytest.approx((time.time() - 86_400) * 1000, abs=3_600_000)


@pytest.mark.parametrize("moment", [1772323200.5, "30d", True])
def test_anything_else_is_refused(moment):
    with pytest.raises(OptionError, match="whole milliseconds"):
        to_millis(moment)
