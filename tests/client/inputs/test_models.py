import pytest

from opencode_rx import OptionError
from opencode_rx.client.inputs.models import ListedModel, resolve

MODELS = [
    ListedModel(*name.split("/", 1))
    for name in (
        "anthropic/claude-opus-4-20250514",
        "anthropic/claude-sonnet-4-5",
        "anthropic/claude-sonnet-4-5-20250929",
        "openrouter/anthropic/claude-sonnet-4.5",
        "openrouter/deepseek/deepseek-r1",
        "openrouter/deepseek/deepseek-r1-0528",
        "openrouter/google/gemini-2.5-pro-preview",
    )
]


@pytest.mark.parametrize(
    ("name", "provider", "meant"),
    [
        ("anthropic/claude-sonnet-4-5", None, "anthropic/claude-sonnet-4-5"),
        ("openrouter/deepseek/deepseek-r1", None, "openrouter/deepseek/deepseek-r1"),
        ("anthropic/claude-sonnet-4.5", "openrouter", "openrouter/anthropic/claude-sonnet-4.5"),
        ("claude-sonnet-4-5", "openrouter", "openrouter/anthropic/claude-sonnet-4.5"),
        ("DeepSeek-R1", None, "openrouter/deepseek/deepseek-r1"),
        ("claude-opus-4", None, "anthropic/claude-opus-4-20250514"),
        ("gemini-2.5-pro", None, "openrouter/google/gemini-2.5-pro-preview"),
    ],
)
def test_a_name_resolves(name, provider, meant):
    assert resolve(name, provider, MODELS).name == meant


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("claude-sonnet-4.5", "could be anthropic/claude-sonnet-4-5, openrouter/anthropic/claude-sonnet-4.5"),
        ("claude-sonnet-4", "Near matches: anthropic/claude-sonnet-4-5"),
        ("deepseek/deepseek-r1", "providers are: anthropic, openrouter.*openrouter/deepseek/deepseek-r1"),
    ],
)
def test_no_other_model_or_provider_is_chosen_by_a_guess(name, said):
    with pytest.raises(OptionError, match=said):
        resolve(name, None, MODELS)
