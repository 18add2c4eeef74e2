"""What a model call cost, where OpenCode does not say."""

import math
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec

from attrs import astuple, evolve, field, frozen

from opencode_rx.errors import OptionError
from opencode_rx.events.types import UsageEvent
from opencode_rx.events.usage import Usage

_GOV = "us-gov"  # starts the names of GovCloud's regions, and its ids for models
_GOV_ID = re.compile(r"(^|/)(us-gov\.|arn:aws-us-gov:)")


@frozen
class Rate:
    """Dollars a million tokens. A cache rate that is left out is the input rate."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __attrs_post_init__(self) -> None:
        given = [self.input, self.output, *(rate for rate in astuple(self)[2:] if rate is not None)]
        if not all(type(rate) in (int, float) and 0 <= rate < math.inf for rate in given):
            raise OptionError(f"A rate is a number of dollars, 0 or more, unlike those of {self}.")

    def cost(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        return (
            ((usage.input_tokens or 0) - read - written) * self.input
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + (usage.output_tokens or 0) * self.output
        ) / 1e6


def _by_region(table: Mapping[str, Rate | Mapping[str, Rate]]) -> dict[str, Mapping[str, Rate]]:
    if not isinstance(table, Mapping):
        raise OptionError("A table of prices maps each model's name to its Rate.")
    regional = {model: rate if isinstance(rate, Mapping) else {"*": rate} for model, rate in table.items()}
    for model, rates in regional.items():
        if not all(isinstance(rate, Rate) for rate in rates.values()):
            raise OptionError(f"The price of {model!r} must be a Rate, or a Rate for each region.")
    return regional


@frozen
class Prices:
    """A `price` for `account_usage`: OpenCode's cost, else by `table`, else by genai-prices, else none.

    `table` maps `provider/model`, or the model's id alone, to a `Rate` or to one for each region, where
    `*` is any other region. With `prefer`, an estimate goes before OpenCode's cost.
    """

    table: dict[str, Mapping[str, Rate]] = field(factory=dict, converter=_by_region)
    prefer: bool = field(default=False, kw_only=True)
    region: str | None = field(factory=lambda: os.environ.get("AWS_REGION"), kw_only=True)

    def __call__(self, call: UsageEvent) -> UsageEvent:
        usage = call.usage
        if (usage.cost_usd and not self.prefer) or None in (usage.input_tokens, usage.output_tokens):
            return call
        cost = self._estimate(call.model, call) if call.model else None
        if cost is None:
            return call
        return evolve(call, usage=evolve(usage, cost_usd=cost, complete=True), cost_source="estimate")

    def _estimate(self, model: str, call: UsageEvent) -> float | None:
        provider, _, id = model.partition("/")
        rates, region = self._rates(provider, id), self.region or ""
        # GovCloud costs more than the commercial list, which is all that genai-prices has for it.
        if _GOV_ID.search(model):
            common = self._rates(provider, id.removeprefix(f"{_GOV}."))
            rate = _governmental(rates, region) or (common.get(region) if region.startswith(_GOV) else None)
        elif region.startswith(_GOV) and re.search("bedrock|amazon|aws", provider):
            rate = rates.get(region)
        elif not (rate := rates.get(region) or rates.get("*")):
            return _listed(provider, id, call)
        return rate.cost(call.usage) if rate else None

    def _rates(self, provider: str, id: str) -> Mapping[str, Rate]:
        return self.table.get(f"{provider}/{id}") or self.table.get(id) or {}


def _governmental(rates: Mapping[str, Rate], region: str) -> Rate | None:
    """The rate for an id that only GovCloud has, whichever region we were told."""
    own = {name: rate for name, rate in rates.items() if name.startswith(_GOV)}
    agreed = set(own.values())
    return own.get(region) or rates.get("*") or (agreed.pop() if len(agreed) == 1 else None)


@cache
def _has_list() -> bool:
    return find_spec("genai_prices") is not None


def _listed(provider: str, id: str, call: UsageEvent) -> float | None:
    if not _has_list():
        return None
    import genai_prices

    usage = call.usage
    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        when = datetime.fromtimestamp(call.time / 1000, UTC) if call.time else None
        price = genai_prices.calc_price(tokens, id, provider_id=provider, genai_request_timestamp=when)
    except (LookupError, ValueError, OverflowError, OSError):  # an unlisted model, or figures that cannot be
        return None
    return float(price.total_price)
