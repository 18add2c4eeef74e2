"""Each form in which people keep OpenCode's output, as their tools save it."""

import gzip
import io
import json
import zipfile

import pytest

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.events.codec import to_json
from opencode_rx.sources import file, forms
from opencode_rx.testing import assert_invariants
from tests import recorded
from tests.recorded import of
from tests.sources.support import SAMPLES, VERSIONS, endings, events_of, restore, spent


def play(content):
    return events_of(oc.from_file(io.BytesIO(content), origin="here"))


def raw_events(version):
    lines = recorded.stream(f"{version}/subagent").split(b"\n")
    return [line.removeprefix(b"data: ") for line in lines if line.startswith(b"data:")]


def sample(version, name):
    return (SAMPLES / version / name).read_bytes()


def indented(value):
    return json.dumps(json.loads(value), indent=2).encode()


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.mark.parametrize(
    "keep",
    [
        lambda events: b"\n".join(events),
        lambda events: b"[%b]" % b",".join(events),
        lambda events: indented(b"[%b]" % b",".join(events)),
        lambda events: b"\n".join(map(indented, events)),
        lambda events: b"\n".join(b'{"directory":"/","payload":%b}' % event for event in events),
        lambda events: b"HTTP/1.1 200 OK\r\n\r\n" + b"".join(b"data: %b\n\n" % event for event in events),
    ],
    ids=["lines", "array", "indented array", "jq", "global", "curl -i"],
)
def test_raw_events_play_as_the_stream_does(version, keep):
    assert play(keep(raw_events(version))) == play(recorded.stream(f"{version}/subagent"))


@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        lambda text: gzip.compress(text[:500]) + gzip.compress(text[500:]),
        lambda text: gzip.compress(text[:500]) + bytes(9) + gzip.compress(text[500:]) + bytes(300_000),
        lambda text: text.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.decode().encode("utf-16")),
        lambda text: text.decode().encode("utf-8-sig"),
        lambda text: b"Exporting session: ses_1\n\n" + text,
        lambda text: b"```json\n%b\n```\n" % text,
    ],
    ids=["gzip", "appended gzip", "padded", "powershell", "gzip of utf-16", "bom", "with stderr", "pasted"],
)
@pytest.mark.parametrize("form", ["stream", "export.json", "run.jsonl"])
def test_a_form_plays_the_same_however_it_was_saved_or_cut(form, save, monkeypatch):
    content = recorded.stream("2.2.5/tools") if form == "stream" else sample("1.19.5", form)
    expected = play(content)
    monkeypatch.setattr(file, "_CHUNK", 37)
    assert play(save(content)) == expected


def test_an_export_plays_after_a_notice_with_no_line_end():
    export = sample("1.19.5", "export.json")
    assert play(b"Exporting session: ses_1" + export) == play(export)


def test_an_export_gives_the_roots_part_of_history_and_no_figure_for_its_subagent(version, tmp_path):
    events = play(sample(version, "export.json"))
    assert_invariants(events)
    session = events[0].session_id
    past = events_of(oc.from_history(restore(version, tmp_path), session=session, origin="here"))

    def own(events):
        return [
            e for e in events if e.session_id == session and e.type not in ("result", "subagent_completed")
        ]

    assert own(events) == own(past)
    assert endings(events) == endings(past)
    assert of(events, oc.SubagentCompleted)[0].usage == oc.Usage()
    assert not of(events, oc.Result)[0].usage.complete


def test_a_file_may_hold_several_exports():
    exports = [sample(version, "export.json") for version in VERSIONS]
    expected = play(exports[0]) + play(exports[1])
    compact = [json.dumps(json.loads(export)).encode() for export in exports]
    assert (
        play(b"".join(exports)) == play(b"\n".join(compact)) == play(b"[%b]" % b",".join(exports)) == expected
    )


def test_the_output_of_opencode_run_has_its_text_tools_and_spend_and_nulls_for_the_rest(version, tmp_path):
    events = play(sample(version, "run.jsonl"))
    assert_invariants(events)
    assert (endings(events), spent(events).tokens) == ([("completed", "All done")], 3150)
    assert [(call.kind, call.target) for call in of(events, oc.ToolUse)] == [
        ("shell", "exit 3"),
        ("delegation", "general"),
    ]
    assert (of(events, oc.ToolResult)[0].exit_code, recorded.text(events, oc.Thinking)) == (3, "hm")
    assert {(call.model, call.duration_ms, call.first_token_ms) for call in of(events, oc.UsageEvent)} == {
        (None, None, None)
    }
    assert not of(events, oc.WarningEvent | oc.UserMessage)
    past = events_of(oc.from_history(restore(version, tmp_path), session=events[0].session_id))
    facts = oc.Delta | oc.ToolUse | oc.ToolResult | oc.UsageEvent
    assert {event.identity for event in of(events, facts)} <= {event.identity for event in past}


def test_runs_that_were_appended_to_one_file_each_end_as_they_did(version):
    run, failed = sample(version, "run.jsonl"), sample(version, "run-failed.jsonl")
    cut = run.replace(b"ses_", b"ses_x").replace(b"msg_", b"msg_x").splitlines(keepends=True)[:6]
    results = of(play(failed + run + b"".join(cut)), oc.Result)
    assert [result.status for result in results] == ["failed", "completed", "failed"]
    assert (results[0].error.message, results[2].error.kind) == ("Scripted failure", "truncated")


@pytest.mark.parametrize("name", ["1.19.5/parallel-subagents", "2.2.5/todos", "2.2.5/background-subagent"])
def test_our_own_json_gives_back_its_events(name):
    events = recorded.events(name)
    assert play(b"\n".join(map(to_json, events))) == events
    numbered = b"".join(b'{"seq":1,%b\n' % to_json(event)[1:] for event in events)
    frames = oc.from_file(io.BytesIO(numbered))
    assert events_of(frames.pipe(op.for_session(events[0].root_session_id))) == events


def test_a_broken_line_is_reported_and_the_rest_is_played(version):
    lines = raw_events(version)
    events = play(b"\n".join([lines[0][:-5], *lines, b"Killed"]))
    assert [event.kind for event in of(events, oc.WarningEvent)] == ["malformed"] * 2
    assert endings(events) == endings(recorded.events(f"{version}/subagent"))


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("turn.sse", recorded.stream("2.2.5/text"))
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "empty"),
        (b"hello\n", "text of another kind, which begins 'hello'"),
        (bytes(2**22), "binary data"),
        (b"SQLite format 3\0" + b"\n".join(raw_events("2.2.5")), "an SQLite database"),
        (zipped(), "a zip archive"),
        (b"<!doctype html><html>", "a web page"),
        (b'data: {"type":"message_start","message":{}}\n\ndata: [DONE]\n\n', "an event stream, but not"),
        (
            b'{"type":"thread.started","thread_id":"1"}\n',
            "JSON of another kind, with the keys type, thread_id",
        ),
        (b'{\n  "name": "app",\n  "version": "1"\n}\n', "with the keys name, version"),
        (b'[{"id":"ses_1","title":"A"}]', "a list of sessions"),
        (b'{"_tag":"UnauthorizedError","message":"No"}', "an error that OpenCode answered with"),
        (b'{"info":{},"messages":[]}', "an export in a form that we do not know"),
        (
            b'{"type":"text","timestamp":"now","sessionID":"s"}',
            "`opencode run` in a form that we do not know",
        ),
        (b"[]", "JSON with no session in it"),
        (sample("2.2.5", "export.json")[:-50], "damaged or cut short"),
        (b'[{"a":' * 100_000, "damaged or cut short"),
        (gzip.compress(sample("2.2.5", "export.json"))[:-50], "gzip file that was cut short"),
        (gzip.compress(b"hello"), "text of another kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_file_is_told_what_it_seems_to_be(content, said):
    with pytest.raises(oc.FormatError, match=said):
        play(content)


def test_a_document_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(forms, "DOCUMENT_LIMIT", 1000)
    with pytest.raises(oc.FormatError, match="Use JSON Lines"):
        play(sample("2.2.5", "export.json"))
