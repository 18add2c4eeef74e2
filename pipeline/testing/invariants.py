"""The rules that any finished stream of standard events keeps, as one assertion."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import isclose
from operator import attrgetter

from attrs import asdict

from opencode_rx.events import types as e
from opencode_rx.events.codec import from_json, to_json
from opencode_rx.events.content import TextBlock, ThinkingBlock
from opencode_rx.events.usage import Usage
from opencode_rx.testing.settled import settled
from opencode_rx.testing.truth import Truth

Events = Sequence[e.Event]
_PAIRS = (
    (e.ToolUse, e.ToolResult, "tool_use_id"),
    (e.SubagentStarted, e.SubagentCompleted, "task_id"),
    (e.ApprovalRequested, e.ApprovalSettled, "request_id"),
    (e.UserInputRequest, e.UserInputSettled, "request_id"),
)
_ONCE = (
    (e.UsageEvent, "call_id"),
    (e.UserMessage, "message_id"),
    (e.StepStarted, "message_id"),
    (e.AssistantMessage, "message_id"),
    (e.Compaction, "message_id"),
    (e.TurnStarted, "turn_id"),
)
_IN_A_TURN = e.UserMessage | e.Delta | e.ToolUse | e.AssistantMessage | e.Result


def assert_invariants(events: Iterable[e.Event], truth: Truth | None = None) -> None:
    """Raises `AssertionError`, naming each rule that `events` break. With `truth`, they must tell just that.

    `events` may be a stored log, in which old turns follow newer ones and a true ending follows a guess.

    Example:
        assert_invariants([event async for event in server.run("Say hello")])
    """
    events = settled(list(events))
    broken = [fault for rule in _RULES for fault in rule(events)]
    if truth and not broken:
        broken += _differences(Truth.of(events), truth)
    if broken:
        raise AssertionError("\n".join(broken))


def _deltas_join(events: Events) -> Iterator[str]:
    texts: dict[str, str] = defaultdict(str)
    for event in events:
        if isinstance(event, e.Delta):
            if event.offset != len(texts[event.part_id]) or not event.text:
                yield f"A delta does not continue its part, which is {texts[event.part_id]!r}: {event}"
            texts[event.part_id] += event.text
        elif isinstance(event, e.AssistantMessage):
            for block in event.blocks:
                if isinstance(block, TextBlock | ThinkingBlock) and block.text != texts[block.part_id]:
                    yield f"The deltas of a part join to {texts[block.part_id]!r}, unlike {block}"


def _pairs_close(events: Events) -> Iterator[str]:
    for opener, closer, field in _PAIRS:
        seen: dict[object, list[str]] = defaultdict(list)
        for event in events:
            if isinstance(event, (opener, closer)):
                seen[attrgetter("session_id", field)(event)].append(event.type)
        for key, types in seen.items():
            if types != [opener.type, closer.type]:
                yield f"{key} has {types}, not one {opener.type} and then one {closer.type}"


def _nothing_repeats(events: Events) -> Iterator[str]:
    for kind, field in _ONCE:
        counts = Counter(getattr(event, field) for event in events if isinstance(event, kind))
        yield from (
            f"{id} has {count} {kind.type} events" for id, count in counts.items() if id and count > 1
        )


def _children_are_attributed(events: Events) -> Iterator[str]:
    tasks: dict[str | None, str] = {}
    for event in events:
        if isinstance(event, e.SubagentStarted):
            tasks[event.child_session_id] = event.task_id
        elif isinstance(event, e.SubagentCompleted):
            tasks.pop(event.child_session_id, None)
        elif isinstance(event, e.Ask | e.Settled | e.WarningEvent):
            continue  # these never wait for their link
        elif event.session_id != event.root_session_id:
            task = tasks.get(event.session_id, "")
            if event.subagent_task_id != task:
                yield f"A child's event is outside its subagent_started and subagent_completed: {event}"


def _turns_end(events: Events) -> Iterator[str]:
    running: set[str | None] = set()
    for event in events:
        root = event.root_session_id
        if event.session_id != root:
            continue
        if isinstance(event, e.TurnStarted):
            if root in running:
                yield f"A turn of {root} has no result before the next"
            running.add(root)
        elif isinstance(event, _IN_A_TURN) and root not in running:
            yield f"An event is outside any turn: {event}"
        elif isinstance(event, e.Result):
            running.remove(root)
    yield from (f"The last turn of {root} has no result" for root in running)


def _prompts_come_first(events: Events) -> Iterator[str]:
    """A turn's id is that of the prompt that began it, where the stream has that prompt."""
    answered: set[str | None] = set()  # the ids of turns that have made a step
    turns: dict[str | None, str | None] = {}
    for event in events:
        if isinstance(event, e.TurnStarted):
            turns[event.session_id] = event.turn_id
        elif isinstance(event, e.StepStarted):
            answered.add(turns.get(event.session_id))
        elif isinstance(event, e.UserMessage) and event.message_id in answered:
            yield f"A prompt comes after the step that answers it: {event}"


def _usage_adds_up(events: Events) -> Iterator[str]:
    """A title can be paid for after its turn, and readers then differ on which result counts it."""
    calls: dict[str | None, list[Usage]] = defaultdict(list)
    titles: dict[str | None, list[Usage]] = defaultdict(list)
    for event in events:
        if isinstance(event, e.UsageEvent) and event.purpose == "title":
            titles[event.root_session_id].append(event.usage)
    for event in events:
        root = event.root_session_id
        if isinstance(event, e.UsageEvent) and event.purpose != "title":
            calls[root].append(event.usage)
        elif isinstance(event, e.Result):
            own = calls.pop(root, [])
            with_title = Usage.total([*own, *titles[root]])
            if not (_agree(Usage.total(own), event.usage) or _agree(with_title, event.usage)):
                yield f"A result has {event.usage}, but its usage events sum to {with_title}"


def _agree(one: Usage, other: Usage) -> bool:
    return one.tokens == other.tokens and isclose(one.cost_usd or 0, other.cost_usd or 0, abs_tol=1e-9)


def _durations_are_possible(events: Events) -> Iterator[str]:
    for event in events:
        if isinstance(event, e.ToolResult | e.UsageEvent | e.Result) and (event.duration_ms or 0) < 0:
            yield f"A duration is negative: {event}"
        if isinstance(event, e.UsageEvent) and event.duration_ms is not None:
            first_token = event.first_token_ms or 0
            if not 0 <= first_token <= event.duration_ms:
                yield f"A first token is outside its model call: {event}"


def _json_loses_nothing(events: Events) -> Iterator[str]:
    return (f"JSON changes {event}" for event in events if from_json(to_json(event)) != event)


def _differences(told: Truth, truth: Truth) -> Iterator[str]:
    if told.sessions.keys() != truth.sessions.keys():
        yield f"The events are of {sorted(told.sessions)}, not of {sorted(truth.sessions)}"
        return
    for id, account in truth.sessions.items():
        for name, true in asdict(account, recurse=False).items():
            said = getattr(told.sessions[id], name)
            if said != true:
                yield f"{id}: the events give {name} = {said!r}, but it was {true!r}"


_RULES: tuple[Callable[[Events], Iterator[str]], ...] = (
    _deltas_join,
    _pairs_close,
    _nothing_repeats,
    _children_are_attributed,
    _turns_end,
    _prompts_come_first,
    _usage_adds_up,
    _durations_are_possible,
    _json_loses_nothing,
)
