import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from attrs import evolve
from pytest import approx

from opencode_rx import OptionError, Prices, Rate, Scope, Usage, UsageEvent
from opencode_rx.events import prices
from opencode_rx.events.times import to_millis

SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
BEDROCK, GOV = f"amazon-bedrock/{SONNET}", f"amazon-bedrock/us-gov.{SONNET}"
WEST, EAST = "us-gov-west-1", "us-gov-east-1"


@pytest.fixture(autouse=True)
def no_region(monkeypatch):
    monkeypatch.delenv("AWS_REGION", raising=False)


def call(model, cost=None):
    """700 fresh tokens, 200 read from the cache, 100 written to it, and 50 out."""
    usage = Usage(1000, 50, 200, 100, 20, cost, cost is not None)
    return UsageEvent(Scope("ses"), 1767225600000, "c", "step", model, usage, cost and "provider")


def flat(dollars):
    """The rate at which `call` costs `dollars`."""
    return Rate(0, dollars * 20_000)


def test_opencodes_cost_stands():
    assert Prices({"a/b": flat(1)})(call("a/b", 0.5)) == call("a/b", 0.5)


def test_prefer_puts_an_estimate_first_and_keeps_opencodes_cost_where_there_is_none():
    price = Prices({"a/b": flat(1)}, prefer=True)
    assert (price(call("a/b", 0.5)).usage.cost_usd, price(call("a/b", 0.5)).cost_source) == (1, "estimate")
    assert price(call("a/c", 0.5)) == call("a/c", 0.5)


@pytest.mark.parametrize("key", ["a/b/c", "b/c"])
def test_the_cache_has_its_own_rates(key):
    priced = Prices({key: Rate(2, 10, cache_read=0.5, cache_write=4)})(call("a/b/c"))
    assert priced.usage.cost_usd == approx((700 * 2 + 200 * 0.5 + 100 * 4 + 50 * 10) / 1e6)
    assert priced.usage.complete and priced.cost_source == "estimate"


def test_a_cache_rate_that_is_left_out_is_the_input_rate():
    assert Prices({"a/b": Rate(2, 10)})(call("a/b")).usage.cost_usd == approx(2500 / 1e6)


def test_the_table_goes_before_the_public_list():
    model = "anthropic/claude-sonnet-4-5"
    assert Prices()(call(model)).usage.cost_usd == approx((700 * 3 + 200 * 0.3 + 100 * 3.75 + 50 * 15) / 1e6)
    assert Prices({model: flat(1)})(call(model)).usage.cost_usd == 1


@pytest.mark.parametrize(
    "model", ["scripted/unpriced", "ollama/deepseek-r1", "anthropic/nonesuch", "x", None]
)
def test_a_model_that_nobody_prices_has_no_cost(model):
    assert Prices()(call(model)) == call(model)


def test_unknown_tokens_have_no_cost():
    unknown = UsageEvent(Scope("ses"), None, "c", "step", "a/b", Usage())
    assert Prices({"a/b": flat(1)})(unknown) == unknown


def test_a_time_that_cannot_be_breaks_no_stream():
    absurd = evolve(call("anthropic/claude-sonnet-4-5"), time=2**70)
    assert Prices()(absurd) == absurd


def test_without_genai_prices_there_is_only_the_table(monkeypatch):
    monkeypatch.setattr(prices, "_has_list", lambda: False)
    assert Prices()(call("anthropic/claude-sonnet-4-5")).usage.cost_usd is None


def test_the_public_list_is_not_imported_until_it_is_needed():
    code = "import sys, opencode_rx as oc; oc.Prices(); sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_region_is_aws_region_unless_given(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    table = {BEDROCK: {"eu-west-1": flat(1), "us-east-1": flat(2), "*": flat(3)}}
    made = [Prices(table), Prices(table, region="us-east-1"), Prices(table, region="sa-east-1")]
    assert [price(call(BEDROCK)).usage.cost_usd for price in made] == [1, 2, 3]


@pytest.mark.parametrize(
    ("model", "region", "table", "cost"),
    [
        (GOV, None, {}, None),
        (GOV, "us-east-1", {GOV: {"us-east-1": flat(1)}}, None),
        (GOV, None, {BEDROCK: flat(1)}, None),
        ("amazon-bedrock/arn:aws-us-gov:bedrock:us-gov-west-1:1:inference-profile/" + SONNET, None, {}, None),
        (BEDROCK, WEST, {}, None),
        (BEDROCK, WEST, {BEDROCK: flat(1)}, None),
        (BEDROCK, WEST, {BEDROCK: {EAST: flat(1), "*": flat(2)}}, None),
        (BEDROCK, WEST, {BEDROCK: {WEST: flat(1), "*": flat(2)}}, 1),
        (GOV, None, {GOV: flat(1)}, 1),
        (GOV, None, {GOV: {WEST: flat(1)}}, 1),
        (GOV, EAST, {GOV: {WEST: flat(1), EAST: flat(2)}}, 2),
        (GOV, WEST, {BEDROCK: {WEST: flat(1), "*": flat(2)}}, 1),
        (GOV, None, {GOV: {WEST: flat(1), EAST: flat(2)}}, None),
    ],
)
def test_govcloud_is_estimated_only_from_a_govcloud_price(model, region, table, cost):
    assert Prices(table, region=region)(call(model)).usage.cost_usd == cost


def test_the_public_list_serves_commercial_bedrock_and_other_providers_in_a_govcloud_region():
    assert Prices(region="us-east-1")(call(BEDROCK)).usage.cost_usd > 0
    assert Prices(region=WEST)(call("anthropic/claude-sonnet-4-5")).usage.cost_usd > 0


@pytest.mark.parametrize(
    "make", [lambda: Rate(-1, 1), lambda: Rate(1, None), lambda: Prices({"a/b": (1, 2)})]
)
def test_a_bad_rate_is_refused(make):
    with pytest.raises(OptionError):
        make()


@pytest.mark.parametrize(
    "table",
    [
        {"Local/LLaMA3": flat(1)},
        {" llama3 ": flat(1)},
        {"local": {"llama3": flat(1), "other": flat(2)}},
        {"LOCAL": {"Llama3": {"EU": flat(1), "*": flat(2)}}},
        {"local": {"llama3": flat(1)}, "elsewhere": {"llama3": flat(2)}, "llama3": flat(3)},
    ],
)
@pytest.mark.parametrize("model", ["local/llama3", "Local/Llama3"])
def test_a_table_may_be_in_any_case_and_nested_by_provider(table, model):
    assert Prices(table, region="eu")(call(model)).usage.cost_usd == 1


def test_two_prices_for_one_model_are_refused():
    with pytest.raises(OptionError, match="two different prices for 'a/b'"):
        Prices({"A/B": flat(1), "a": {"b": flat(2)}})


def test_a_model_that_the_table_misses_is_reported_once(caplog):
    price = Prices({"local/lama3": flat(1)})
    assert [price(call("local/llama3")).usage.cost_usd for _ in range(2)] == [None, None]
    assert caplog.messages == ["The table of prices has no rate for 'local/llama3', so its cost is unknown."]


@pytest.mark.parametrize("size", [1000, 200_000, 200_001, 900_000])
@pytest.mark.parametrize(
    "model",
    ["anthropic/claude-sonnet-4-5", "google/gemini-2.5-pro", "perplexity/sonar", "deepseek/deepseek-chat"],
)
def test_an_estimate_from_the_public_list_is_that_of_its_own_calculator(model, size):
    provider, id = model.split("/")
    tokens = {"input_tokens": size, "output_tokens": 50, "cache_read_tokens": 200, "cache_write_tokens": 100}
    when = datetime(2026, 1, 1, 18, tzinfo=UTC)
    listed = genai_prices.calc_price(
        genai_prices.Usage(**tokens), id, provider_id=provider, genai_request_timestamp=when
    )
    assert Prices().estimate(model, Usage(**tokens), to_millis(when)) == approx(float(listed.total_price))
