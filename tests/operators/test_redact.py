import asyncio

import pytest
from hypothesis import given, settings, strategies as st

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.operators.secrets import secrets_among
from opencode_rx.protocol.tracker.call import OUTPUT_SHOWN
from opencode_rx.testing import Stall, Step, tools
from tests import recorded
from tests.guarantees.support import faked, follow, in_virtual_time, until
from tests.recorded import of, through

SCOPE = oc.Scope("ses_1", "ses_1")
KEY = "hunter2-hunter2"
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{'Ab1+' * 16}\n{'Zz9/' * 16}\n-----END RSA PRIVATE KEY-----"
CREDENTIALS = [
    "sk-" + "proj-" + "a1B2" * 8,
    "ghp_" + "a1B2" * 9,
    "AKIA" + "ABCDEFGH234567AB",
    "AIza" + "a1B2c" * 7,
    "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0." + "a1B2" * 8,
    PEM,
]


def printed(text, *secrets):
    return through([oc.ToolResult(SCOPE, 1, "call", "shell", text, False)], op.redact(secrets))[0].output


def deltas(pieces, part="part", scope=SCOPE):
    offsets = [len("".join(pieces[:at])) for at in range(len(pieces))]
    return [oc.TextDelta(scope, 1, text, part, offset) for text, offset in zip(pieces, offsets, strict=True)]


def message(text):
    return oc.AssistantMessage(SCOPE, 1, "msg", None, (oc.TextBlock(text, "part"),))


@pytest.mark.parametrize("repeated", [f"a {KEY}", f"{KEY} b"])
def test_a_long_output_is_redacted_in_its_result_and_in_its_message(repeated):
    padding = "." * 5000
    result = oc.ToolResult(SCOPE, 1, "call", "shell", f"{padding}a {KEY}", False)
    blocks = oc.TextBlock(KEY, "part"), oc.ToolResultBlock("call", padding + repeated, False)
    result, said = through([result, oc.AssistantMessage(SCOPE, 1, "msg", None, blocks)], op.redact(KEY))
    assert result.output == f"{padding}a [redacted]"
    assert (said.text, said.blocks[1].output) == ("[redacted]", padding + repeated.replace(KEY, "[redacted]"))


@pytest.mark.parametrize("credential", CREDENTIALS)
def test_a_credential_of_a_known_format_goes_without_being_named(credential):
    assert printed(f'KEY="{credential}" # ours') == 'KEY="[redacted]" # ours'


@pytest.mark.parametrize("escape", ["line\\n", "Bearer%20", "\x1b[32m", "\x1b[K"])
def test_a_credential_right_after_an_escape_goes(escape):
    text = escape + CREDENTIALS[0]
    assert printed(text) == escape + "[redacted]"
    assert recorded.text(through(deltas(list(text)), op.redact())) == escape + "[redacted]"


def test_a_urls_password_is_secret_as_it_is_typed_too():
    assert set(secrets_among({"URL": "redis://:p%40ssw0rd99@host"})) == {"p%40ssw0rd99", "p@ssw0rd99"}


@pytest.mark.parametrize(
    "text",
    [
        "sk-fading-circle-container-large",
        "task-" + "a1B2" * 8,
        'if "-----BEGIN RSA PRIVATE KEY-----" in pem and "-----END RSA PRIVATE KEY-----" in pem:',
        "commit 45945aa1c1a79230ca9ee35053c54cc92ee1d7bb",
    ],
)
def test_text_that_only_resembles_a_credential_stays(text):
    assert printed(text) == text


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("SORT_KEY", "created_at", False),
        ("PARTITION_KEY", "customerId#2027-01-04", False),
        ("CACHE_KEY", "user-profile-v2", False),
        ("PRIMARY_KEY", "ORDER_NUMBER", False),
        ("TOKEN_URL", "https://auth.example.com/oauth2/token", False),
        ("SSH_KEY_PATH", "/home/me/.ssh/id_rsa", False),
        ("KEYBOARD", "a1b2c3d4e5f6", False),
        ("STRIPE_KEY", "a1b2c3d4e5f6", True),
        ("ACME_KEY", "sk-acme-0123456789", True),
        ("DB_PASSWORD", "correct-horse-battery", True),
        ("MYSQL_PWD", "correct-horse-battery", True),
        ("OLDPWD", "/srv/a1b2c3d4e5f6", False),
        ("apikey", "plain_words", True),
    ],
)
def test_a_variables_name_and_value_tell_whether_it_is_secret(name, value, secret):
    assert secrets_among({name: value}) == [value] * secret


def test_the_environments_secrets_go_and_its_other_values_stay(monkeypatch):
    variables = {"SORT_KEY": "created_at", "PGPASSWORD": "postgres", "GH_TOKEN": KEY}
    for name, value in {**variables, "DATABASE_URL": "postgres://app:s3cr3t-word@db/app"}.items():
        monkeypatch.setenv(name, value)
    text = f"postgres: ORDER BY created_at {KEY} s3cr3t-word"
    assert printed(text) == "postgres: ORDER BY created_at [redacted] [redacted]"
    (error,) = through([oc.ErrorEvent(SCOPE, 1, "refused", "Wrong password postgres")], op.redact())
    assert error.message == "Wrong password [redacted]"


PIECES = st.sampled_from(
    [KEY, KEY + "-more", *CREDENTIALS, "hunter2-", "sk-", "-----", " ", "\n", "x", "é🙂"]
)


@settings(max_examples=200)
@given(st.lists(PIECES, min_size=1, max_size=8).map("".join), st.lists(st.integers(1, 40), min_size=1))
def test_however_a_text_is_cut_its_deltas_join_to_the_redacted_whole(text, sizes):
    pieces, rest = [], text
    while rest:
        size = sizes[len(pieces) % len(sizes)]
        pieces.append(rest[:size])
        rest = rest[size:]
    *parts, whole = through([*deltas(pieces), message(text)], op.redact([KEY, KEY + "-more"]))
    assert parts == deltas([part.text for part in parts])
    assert "".join(part.text for part in parts) == whole.text
    assert KEY not in whole.text


def test_other_events_between_the_halves_of_a_secret_do_not_let_it_through():
    first, second = deltas(["It is hunt", "er2-hunter2."])
    between = [oc.Title(SCOPE, 1, "Keys"), *deltas(["Other"], "other", oc.Scope("ses_2", "ses_1"))]
    events = through([first, *between, second], op.redact(KEY))
    assert [event.text for event in of(events, oc.TextDelta)] == ["It is ", "Other", "[redacted]."]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["It is hunt", "er2-hunter2."], "It is hunt[redacted]."),
        (["It is hunt", "er", "s' day."], "It is hunters' day."),
        ([f"It is {KEY}", " now."], "It is [redacted] now."),
    ],
)
def test_text_that_comes_after_a_tool_call_is_still_redacted_with_what_came_before(pieces, expected):
    call = oc.ToolInputStarted(SCOPE, 1, "call", "shell")
    events = through([event for delta in deltas(pieces) for event in (delta, call)], op.redact(KEY))
    texts = [delta.text for delta in of(events, oc.TextDelta)]
    assert ("".join(texts), of(events, oc.TextDelta)) == (expected, deltas(texts))


def test_text_that_was_held_back_comes_out_in_order():
    events = through([*deltas(["I hunt"]), *deltas(["and hunt"], "next")], op.redact(KEY))
    assert [event.text for event in events] == ["I ", "hunt", "and ", "hunt"]


def spent(finish):
    return oc.UsageEvent(SCOPE, 1, "msg", "step", None, oc.Usage(), None, finish=finish)


@pytest.mark.parametrize("cut", range(1, len(KEY)))
def test_after_a_gap_nothing_of_a_secret_comes_out_before_its_rest(cut):
    first, rest = deltas([f"It is {KEY[:cut]}", f"{KEY[cut:]}."])
    gap = oc.WarningEvent(oc.Scope(), None, "gap", "The stream was cut.")
    between = [gap, *deltas(["Next"], "next"), oc.ToolInputStarted(SCOPE, 1, "call", "shell")]
    events = through([first, *between, rest], op.redact(KEY))
    assert [event.text for event in of(events, oc.TextDelta)] == ["It is ", "Next", "[redacted]."]


@pytest.mark.parametrize("secret", [KEY, *CREDENTIALS])
@pytest.mark.parametrize("finish", [None, "length"])
def test_a_text_that_is_cut_off_in_a_secret_loses_its_beginning_everywhere(secret, finish):
    for cut in range(5, len(secret)):
        said = f"It is {secret[:cut]}"
        given = [*deltas([said]), spent(finish), message(said), oc.Result(SCOPE, 1, "failed", output=said)]
        *_, whole, result = events = through(given, op.redact(KEY))
        assert recorded.text(events) == whole.text == result.output == "It is [redacted]"
        assert recorded.text(through(deltas([said]), op.redact(KEY))) == "It is [redacted]"


def test_a_finished_text_that_ends_as_a_secret_begins_stays_whole():
    said, call = "It is hunter2", oc.ToolInputStarted(SCOPE, 1, "call", "shell")
    events = through([*deltas([said]), call, spent("tool-calls"), message(said)], op.redact(KEY))
    assert recorded.text(events) == events[-1].text == said


@pytest.mark.parametrize("rest_comes", [True, False], ids=["gap", "give-up"])
@in_virtual_time
async def test_a_run_that_loses_its_stream_in_the_middle_of_its_password_shows_none_of_it(major, rest_comes):
    async with faked(major, password=KEY) as (fake, server):
        said = [f"It is {KEY[:9]}", stall := Stall(), f"{KEY[9:]}."]
        run = server.run(fake.script(Step(said, tools.shell("echo hi"), reasoning="Hm"), "Done"))
        events = follow(run)
        await until(lambda: recorded.text(events))
        with fake.gap():
            stall.release()
            await asyncio.sleep(1 if rest_comes else 200)
        await run
    assert "hunt" not in repr(events)
    assert recorded.text(events) == ("It is [redacted].Done" if rest_comes else "It is [redacted]")


@pytest.mark.parametrize("secret", [KEY, "pass phrase with spaces", *CREDENTIALS])
def test_a_running_commands_output_shows_no_piece_of_a_secret_at_either_end(secret):
    def shown(output):
        event = oc.ToolOutput(SCOPE, 1, "call", "shell", output[-OUTPUT_SHOWN:])
        return through([event], op.redact([KEY, "pass phrase with spaces"]))[0].output

    for cut in range(5, len(secret) - len("-----END RSA PRIVATE KEY-----") * (secret is PEM), 3):
        after = " " * (OUTPUT_SHOWN - len(secret) + cut)
        assert shown(secret + after) == after
        assert shown(f"It is {secret[:cut]}") == "It is [redacted]"


async def test_a_real_servers_cut_of_a_running_commands_output_shows_no_end_of_a_secret(opencode):
    (opencode.directory / "log").write_text(f"{KEY}{' ' * (OUTPUT_SHOWN - 14)}done")
    run = opencode.server.run(opencode.model.script(Step("", tools.shell("cat log; sleep 600")), "."))
    async for event in oc.iterate(run.events.pipe(op.of_type(oc.ToolOutput), op.redact(KEY))):
        if event.output.endswith("done"):
            break
    await run.abort()
    assert event.output.split() == ["done"]


def test_a_secret_goes_from_any_depth_and_as_json_spells_it():
    secret = 'to"ken-one'
    events = [
        oc.ToolUse(SCOPE, 1, "call", "shell", {"env": [{"a": secret}], secret: 1}, "shell", f"echo {secret}"),
        oc.Custom(SCOPE, 1, "mine", [object(), "\ud83d", '{"a": "to\\"ken-one"}']),
        oc.Result(SCOPE, 1, "completed", changes=(oc.FileChange(".env", "added", 1, 0, f"+{secret}"),)),
    ]
    assert "ken-one" not in repr(through(events, op.redact(secret)))


def test_a_turn_without_secrets_says_what_it_said():
    events = recorded.events("2.2.5/parallel-subagents")
    assert through(events, op.redact(), op.merge_deltas(60)) == through(events, op.merge_deltas(60))


def test_a_secret_too_short_to_find_is_refused():
    with pytest.raises(oc.OptionError, match="8 characters"):
        op.redact("abc")
