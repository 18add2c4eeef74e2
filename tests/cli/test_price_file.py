import pytest

from opencode_rx import OptionError, Usage
from opencode_rx.cli.price_file import read_prices

RATES = '{"input": 2, "output": 10, "cache_read": 1}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '{"local/llama3": RATES}',
        '{"LOCAL/Llama3": {"Input": "2", "OUTPUT": "$10.00", "cacheRead": 1}}',
        '{"local": {"llama3": RATES}}',
        '{\r\n  // ours\r\n  "llama3": RATES,\r\n}',
        '{"provider": {"local": {"name": "Local", "models": {"llama3": {"name": "L", "cost": RATES}}}}}',
        '{"local": {"models": {"llama3": {"cost": {"input": 2, "output": 10, "cache": {"read": 1}}}}}}',
    ],
)
def test_a_table_reads_the_same_however_it_was_written(tmp_path, text, encoding):
    (tmp_path / "prices").write_text(text.replace("RATES", RATES), encoding)
    usage = Usage(3_000_000, 1_000_000, 1_000_000)
    assert read_prices(tmp_path / "prices").estimate("local/llama3", usage) == 15


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{}", "it is empty"),
        ('{"m": 2}', "'m' has 2 where"),
        ('{"m": {"input": 2}}', "'m' has no `output`"),
        ('{"m": {"input": 2, "output": 1, "cached": 1}}', "'m' has 'cached'"),
        ('{"m": {"input": "0,4", "output": 1}}', "see 'm'. The rate `input`"),
        ('{"m": RATES, "m": RATES}', "Duplicate"),
        (RATES, "maps each model's name"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, text, said):
    (tmp_path / "prices").write_text(text.replace("RATES", RATES))
    with pytest.raises(OptionError, match=said):
        read_prices(tmp_path / "prices")
