"""Small events for the tests of stores and sinks."""

import sqlite3
from contextlib import closing

import opencode_rx as oc
from opencode_rx.testing.store_contract import collect, titles

__all__ = ["CHILD", "ROOT", "call", "collect", "deltas", "logged", "sql", "titles"]

ROOT = oc.Scope("root", "root")
CHILD = oc.Scope("child", "root", "task")


def deltas(text, scope=ROOT):
    return [oc.TextDelta(scope, 1, letter, "part", offset) for offset, letter in enumerate(text)]


def call(call_id, cost, scope=ROOT, model="p/m", time=0):
    return oc.UsageEvent(
        scope, time, call_id, "step", model, oc.Usage(10, 2, 4, 0, 1, cost, cost is not None)
    )


async def logged(store, stream):
    return [entry.event async for entry in store.read(stream)]


def sql(path, query):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(query).fetchall()
