"""Generates the database of a heavy OpenCode user, in the schema of either version.

    python -m benchmarks.database FILE MAJOR [BYTES_OF_TOOL_OUTPUT]

It has about 3,000 sessions, 60,000 model calls and 270,000 parts over 200 days. Tool output of 27,000
bytes on average makes that of 1.x 4 GB.
"""

import json
import random
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "tests/sources/samples"
START = 1_767_225_600_000  # 2026-01-01
MODELS = ("anthropic", "claude-sonnet-4-5"), ("openai", "gpt-5"), ("google", "gemini-2.5-pro")
SOURCE = Path(__file__).read_text() * 200  # text with the quotes and line ends of real tool output


class Writer:
    """Writes sessions, and keeps in `truth` what a reader should find in them."""

    def __init__(self, sql: sqlite3.Connection, major: int, output: int, seed: int) -> None:
        self.sql, self.major, self.output = sql, major, output
        self.random = random.Random(seed)
        self.now = START
        self.numbers = count()
        self.truth: Counter[str] = Counter()

    def id(self, kind: str) -> str:
        return f"{kind}_{next(self.numbers):012x}{self.random.getrandbits(56):014x}"

    def tick(self, most: int) -> int:
        self.now += self.random.randint(1, most)
        return self.now

    def text(self, mean: int) -> str:
        start = self.random.randrange(5000)
        return SOURCE[start : start + 1 + int(self.random.expovariate(1 / mean))]

    def insert(self, table: str, **row: object) -> None:
        self.sql.execute(
            f"INSERT INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})", [*row.values()]
        )

    def row(self, table: str, id: str, session: str, created: int, data: dict, **more: object) -> None:
        times = {"time_created": created, "time_updated": self.now}
        self.insert(
            table, id=id, session_id=session, data=json.dumps(data, separators=(",", ":")), **times, **more
        )

    def message(self, session: str, type: str, created: int, data: dict, parts: list[dict]) -> None:
        id = self.id("msg")
        if self.major == 2:
            self.row("session_message", id, session, created, data, type=type, seq=next(self.numbers))
            return
        self.row("message", id, session, created, {"role": type, **data})
        for part in parts:
            self.row("part", self.id("prt"), session, created, part, message_id=id)
            self.truth["parts"] += 1

    def session(self, directory: str, steps: int, parent: str | None = None) -> str:
        id, created, total = self.id("ses"), self.tick(50), Counter()
        turns = 1 if parent else 1 + steps // 40
        for _ in range(turns):
            total.update(self.turn(id, directory, max(1, steps // turns), delegates=not parent))
        if self.major == 2 and not parent:  # the title's call
            total.update(tokens_input=500, tokens_output=5, cost=0.001)
            self.truth["titles"] += 1
        self.truth.update(total, sessions=1, roots=int(not parent), turns=0 if parent else turns)
        self.insert(
            "session_v2" if self.major == 2 else "session",
            id=id,
            project_id="global",
            parent_id=parent,
            slug=id,
            directory=directory,
            title=f"Task {self.truth['sessions']}",
            version=("1.19.5", "2.2.5")[self.major - 1],
            **{"time_created": created, "time_updated": self.now, **total},
        )
        return id

    def turn(self, session: str, directory: str, steps: int, delegates: bool) -> Counter:
        prompt, created, total = self.text(200), self.tick(100), Counter()
        own = {"text": prompt} if self.major == 2 else {"agent": "build", "summary": {"diffs": []}}
        self.message(
            session,
            "user",
            created,
            {"time": {"created": created}, **own},
            [{"type": "text", "text": prompt}],
        )
        model = self.random.choice(MODELS)
        for left in reversed(range(steps)):
            total.update(self.step(session, directory, model, last=not left, delegates=delegates))
        if self.major == 2:
            self.message(
                session, "idle", self.tick(5), {"time": {"created": self.now}, "outcome": "succeeded"}, []
            )
        return total

    def step(self, session: str, directory: str, model: tuple[str, str], last: bool, delegates: bool) -> dict:
        created, chance = self.tick(50), self.random.random
        items = [
            self.words(kind) for kind, odds in (("reasoning", 0.5), ("text", 0.65)) if last or chance() < odds
        ]
        for _ in range(0 if last else self.random.choice((1, 1, 1, 2))):
            items.append(self.tool(session, directory, delegates and chance() < 0.005))
        taken, given, thought, read = (self.random.randint(1, most) for most in (4000, 900, 300, 90_000))
        tokens = {"input": taken, "output": given, "reasoning": thought, "cache": {"read": read, "write": 0}}
        cost, finish = (
            (3 * taken + 15 * (given + thought) + 0.3 * read) / 1e6,
            "stop" if last else "tool-calls",
        )
        time = {"created": created, "completed": self.tick(50)}
        if self.major == 2:
            own = {"model": {"providerID": model[0], "id": model[1]}, "content": items}
            time["streamed"] = self.now
        else:
            tokens = {"total": taken + given + thought + read, **tokens}
            own = {"parentID": self.id("msg"), "mode": "build", "path": {"cwd": directory, "root": directory}}
            own |= {"providerID": model[0], "modelID": model[1]}
        spend = {"cost": cost, "tokens": tokens}
        parts = [{"type": "step-start"}, *items, {"type": "step-finish", "reason": finish, **spend}]
        self.message(
            session,
            "assistant",
            created,
            {"agent": "build", **own, **spend, "time": time, "finish": finish},
            parts,
        )
        self.truth["calls"] += 1
        counts = {"input": taken, "output": given, "reasoning": thought, "cache_read": read}
        return {"cost": cost, **{f"tokens_{name}": number for name, number in counts.items()}}

    def words(self, kind: str) -> dict:
        start, end = ("start", "end") if self.major == 1 else ("created", "completed")
        return {"type": kind, "text": self.text(300), "time": {start: self.tick(1500), end: self.tick(3000)}}

    def tool(self, session: str, directory: str, delegates: bool) -> dict:
        start, output, v1 = self.tick(500), self.text(self.output), self.major == 1
        if delegates:
            name, input = "task" if v1 else "subagent", {"description": "Look around", "prompt": "Look"}
            child = self.session(directory, self.random.randint(2, 12), session)
            metadata = {"sessionId" if v1 else "sessionID": child, "status": "completed"}
        else:
            name, input = "bash" if v1 else "shell", {"command": self.text(60)}
            metadata = {"exit": 0, "truncated": False, **({"output": output} if v1 else {})}
        state = {"status": "completed", "input": input, "metadata": metadata}
        self.truth["tools"] += 1
        if v1:
            state |= {"output": output, "title": name, "time": {"start": start, "end": self.tick(2000)}}
            return {"type": "tool", "tool": name, "callID": self.id("call"), "state": state}
        state["content"] = [{"type": "text", "text": output}]
        time = {"created": start, "ran": start, "completed": self.tick(2000)}
        return {"type": "tool", "id": self.id("call"), "name": name, "state": state, "time": time}


def generate(path: Path, major: int, calls: int = 60_000, output: int = 600, seed: int = 1) -> Counter[str]:
    """Writes the database, and returns its counts and the sums of its `cost` and `tokens_*` columns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sample = (SAMPLES / ("1.19.5", "2.2.5")[major - 1] / "database.sql").read_text()
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript("\n".join(line for line in sample.splitlines() if line.startswith("CREATE")))
        writer = Writer(sql, major, output, seed)
        with sql:
            while writer.truth["calls"] < calls:
                writer.tick(12_000_000)
                steps = min(int(writer.random.lognormvariate(2.4, 1.2)) + 1, 1000)  # a few are very long
                writer.session(f"/work/project-{writer.random.randrange(12)}", steps)
        sql.execute("PRAGMA journal_mode = WAL")
    return writer.truth


if __name__ == "__main__":
    print(dict(generate(Path(sys.argv[1]), int(sys.argv[2]), 60_000, *map(int, sys.argv[3:]))))
