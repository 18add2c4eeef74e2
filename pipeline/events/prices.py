"""Estimates what a model call cost, where OpenCode does not say."""

import logging
import math
import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from attrs import Attribute, Factory, evolve, field, frozen
from attrs.validators import optional

from opencode_rx.errors import OptionError
from opencode_rx.events.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

    from opencode_rx.events.types import UsageEvent

_log = logging.getLogger("opencode_rx")
_GOV = "us-gov"  # starts the names of GovCloud's regions, and its ids for models
_GOV_ID = re.compile(r"(^|/)(us-gov\.|arn:aws-us-gov:)")
_ANY_REGION = "*"
_LISTED = "input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "requests_kcount"
_QUARTER_HOUR = 900_000  # no listed rate holds for less


def _dollars(_: object, rate: "Attribute[Any]", value: object) -> None:
    if not (type(value) in (int, float) and isinstance(value, int | float) and 0 <= value < math.inf):
        raise OptionError(f"The rate `{rate.name}` is a number of dollars, 0 or more, not {value!r:.60}.")


@frozen
class Rate:
    """What a model charges, in dollars a million tokens. A cache rate that is left out is the input rate."""

    input: float = field(validator=_dollars)
    output: float = field(validator=_dollars)
    cache_read: float | None = field(default=None, validator=optional(_dollars))
    cache_write: float | None = field(default=None, validator=optional(_dollars))

    def cost(self, usage: Usage) -> float:
        """Returns what those tokens cost at this rate, in dollars."""
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        return (
            ((usage.input_tokens or 0) - read - written) * self.input
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + (usage.output_tokens or 0) * self.output
        ) / 1e6


PriceTable = Mapping[str, "Rate | PriceTable"]
"""Rates by model. A level for the provider may come before the model, and one for the region after it."""


def _paths(table: object, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Rate]]:
    """Yields each rate of a nested table, with the names that lead to it."""
    if isinstance(table, Rate) and above:
        yield above, table
    elif isinstance(table, Mapping) and len(above) < 3 and all(isinstance(name, str) for name in table):
        for name, entry in table.items():
            yield from _paths(entry, (*above, name.strip().lower()))
    elif above:
        raise OptionError(f"The price of {'/'.join(above)!r} must be a Rate, or a Rate for each region.")
    else:
        raise OptionError("A table of prices maps each model's name to its Rate.")


def _by_model_and_region(table: PriceTable) -> dict[str, dict[str, Rate]]:
    """Flattens a table, and puts its names in lower case.

    Two levels can be a provider and a model, or a model and a region. The names do not tell which, so
    the rate is filed under both readings, and a call finds the one that it fits.
    """
    flat: dict[str, dict[str, Rate]] = {}
    for names, rate in _paths(table):
        readings = [("/".join(names), _ANY_REGION), ("/".join(names[:-1]), names[-1])]
        for model, region in readings:
            if model and flat.setdefault(model, {}).setdefault(region, rate) != rate:
                raise OptionError(f"The table has two different prices for {model!r}.")
    return flat


@frozen
class Prices:
    """Prices each model call: by OpenCode's cost, else by `table`, else by genai-prices, else not at all.

    `table` maps `provider/model`, or the model's id alone, to a `Rate`, in any letter case. It may be
    nested by provider, and a model may have a rate for each region, where `*` is any other region.
    With `prefer`, an estimate goes before OpenCode's cost. A model that is left with no price in spite
    of a table is logged once, as a warning.

        price = Prices({"local/llama3": Rate(input=0.1, output=0.4)})
        events = frames.pipe(op.standard(price))
    """

    table: dict[str, dict[str, Rate]] = field(factory=dict, converter=_by_model_and_region)
    prefer: bool = field(default=False, kw_only=True)
    region: str | None = field(factory=lambda: os.environ.get("AWS_REGION"), kw_only=True)
    _missed: set[str] = field(default=Factory(set), init=False, eq=False, repr=False)

    def __call__(self, call: "UsageEvent") -> "UsageEvent":
        """Returns the call with an estimate as its cost, or as it is if it needs none or there is none."""
        if call.usage.cost_usd and not self.prefer:
            return call
        cost = self.estimate(call.model, call.usage, call.time)
        if cost is None:
            return call
        return evolve(call, usage=evolve(call.usage, cost_usd=cost, complete=True), cost_source="estimate")

    def estimate(self, model: str | None, usage: Usage, time: int | None = None) -> float | None:
        """Returns what one call of `provider/model` cost at that time in dollars, or None if unknown."""
        if not model or usage.input_tokens is None or usage.output_tokens is None:
            return None
        rate = self._rate(model.lower(), usage.input_tokens, time)
        if rate:
            return rate.cost(usage)
        if self.table and not usage.cost_usd and model not in self._missed:
            self._missed.add(model)
            _log.warning("The table of prices has no rate for %r, so its cost is unknown.", model)
        return None

    def estimate_alike(
        self, model: str, total: Usage, sizes: Sequence[int], first: int, last: int
    ) -> float | None:
        """Returns what some calls cost together, or None unless they all have the same rate.

        `sizes` has the input tokens of each call, and `first` and `last` are their earliest and latest times.
        """
        times = [*range(first, last, _QUARTER_HOUR), last]
        extremes = min(sizes), max(sizes)
        rate, *others = [self._rate(model.lower(), size, time) for size in extremes for time in times]
        if rate is None or any(other is not rate for other in others):
            return None
        return rate.cost(total) + (len(sizes) - 1) * rate.cost(NO_USAGE)  # which is the fee for a request

    def _rate(self, model: str, size: int, time: int | None) -> Rate | None:
        provider, _, id = model.partition("/")
        rates, region = self._rates(provider, id), (self.region or "").lower()
        # GovCloud costs more than the commercial list, which is all that genai-prices has for it.
        if _GOV_ID.search(model):
            rate = _governmental(rates, region)
            if not rate and region.startswith(_GOV):
                rate = self._rates(provider, id.removeprefix(f"{_GOV}.")).get(region)
            return rate
        if region.startswith(_GOV) and re.search("bedrock|amazon|aws", provider):
            return rates.get(region)
        return rates.get(region) or rates.get(_ANY_REGION) or _listed_rate(provider, id, size, time)

    def _rates(self, provider: str, id: str) -> Mapping[str, Rate]:
        return self.table.get(f"{provider}/{id}") or self.table.get(id) or {}


def _governmental(rates: Mapping[str, Rate], region: str) -> Rate | None:
    """Returns the rate for an id that only GovCloud has, whichever region we were told."""
    own = {name: rate for name, rate in rates.items() if name.startswith(_GOV)}
    rate = own.get(region) or rates.get(_ANY_REGION)
    if not rate and len(set(own.values())) == 1:
        return own.popitem()[1]
    return rate


@cache
def _has_list() -> bool:
    return find_spec("genai_prices") is not None


@lru_cache(1024)
def _listed_model(provider: str, id: str) -> "ModelInfo | None":
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), id, provider_id=provider).model
    except LookupError:
        return None


@frozen
class _ListedRate(Rate):
    """A rate of the public list, where a few models also charge for each request."""

    request: float = 0

    def cost(self, usage: Usage) -> float:
        return self.request + Rate.cost(self, usage)


def _listed_rate(provider: str, name: str, size: int, time: int | None) -> Rate | None:
    """Returns the rate that genai-prices lists for a call of this size at this time.

    We take the rate and do the sum ourselves, because its own takes twenty times as long, and a
    history has tens of thousands of calls.
    """
    model = _listed_model(provider, name) if _has_list() else None
    if model is None:
        return None
    try:
        listed = model.get_prices(datetime.fromtimestamp(time / 1000, UTC) if time else datetime.now(UTC))
    except (ValueError, OverflowError, OSError):  # a time that no calendar has
        return None
    if id(listed) not in _tariffs:
        _tariffs[id(listed)] = _Tariff(listed)
    return _tariffs[id(listed)].rate(size)


class _Tariff:
    """One entry of the public list, as a rate for each size of prompt."""

    def __init__(self, listed: "ModelPrice") -> None:
        self._listed = listed  # so that no other object gets its id
        prices = [getattr(listed, name) for name in _LISTED]
        self._starts = sorted({tier.start for price in prices for tier in getattr(price, "tiers", ())})
        self._rates = []
        for size in [0, *(start + 1 for start in self._starts)]:
            input, output, read, write, requests = (_tier(price, size) for price in prices)
            self._rates.append(_ListedRate(input or 0, output or 0, read, write, (requests or 0) / 1000))

    def rate(self, size: int) -> Rate:
        return self._rates[bisect_left(self._starts, size)]


_tariffs: dict[int, _Tariff] = {}  # by the id of the entry, which cannot be hashed


def _tier(price: Any, input_tokens: int) -> float | None:
    """Returns a listed price, which for some models rises with the size of the prompt."""
    if price is None:
        return None
    for tier in reversed(getattr(price, "tiers", ())):
        if input_tokens > tier.start:
            return float(tier.price)
    return float(getattr(price, "base", price))
