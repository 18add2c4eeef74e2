"""Makes a report on this machine's history, with a share of it on each core."""

from collections.abc import Callable
from typing import TypeVar

from opencode_rx.cli.cores import on_each_core
from opencode_rx.sources.database.reports import History, HistoryShare, warn_of_skipped
from opencode_rx.sources.trees import Share

Row = TypeVar("Row")


def rows_of_each_share(report: Callable[[History], list[Row]]) -> list[Row]:
    """Returns the rows that `report` gives for all the shares, for the caller to sort or add up."""

    def work(share: Share) -> tuple[list[Row], list[str]]:
        history = HistoryShare(share)
        return report(history), history.skipped

    shares = on_each_core(work)
    warn_of_skipped([reason for _, skipped in shares for reason in skipped])
    return [row for rows, _ in shares for row in rows]
