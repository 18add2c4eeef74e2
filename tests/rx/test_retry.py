from itertools import islice

import pytest

from opencode_rx.rx.retry import backoff, retry


def failing(*errors):
    """An attempt that raises each of `errors` once, and then returns how often it was called."""
    calls = []

    async def attempt():
        calls.append(None)
        if len(calls) <= len(errors):
            raise errors[len(calls) - 1]
        return len(calls)

    return attempt


def passing(error):
    return isinstance(error, OSError)


def test_pauses_double_up_to_the_longest():
    for pause, full in zip(islice(backoff(1, 5), 5), [1, 2, 4, 5, 5], strict=True):
        assert full / 2 <= pause <= full


async def test_it_tries_once_more_than_there_are_pauses():
    assert await retry(failing(OSError(), OSError()), when=passing, pauses=[0, 0]) == 3
    with pytest.raises(OSError, match="second"):
        await retry(failing(OSError(), OSError("second")), when=passing, pauses=[0])


async def test_another_kind_of_error_is_raised_at_once():
    with pytest.raises(KeyError):
        await retry(failing(KeyError()), when=passing, pauses=[0])


async def test_it_does_not_begin_a_pause_that_would_pass_the_deadline():
    with pytest.raises(OSError):
        await retry(failing(OSError()), when=passing, pauses=[3600], within=60)
