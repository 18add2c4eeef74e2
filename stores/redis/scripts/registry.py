"""Scripts on what is kept about all streams: their names, when each is due for a look, and their writers."""

from opencode_rx.stores.redis.scripts.script import Script

# Returns the store's format. If it has none yet, it gets `fresh`.
FORMAT = Script(
    "fresh",
    """
local format = redis.call('GET', KEYS[1])
if not format and fresh then redis.call('SET', KEYS[1], fresh) end
return format
""",
)

SET_FORMAT = Script("format", "redis.call('SET', KEYS[1], format)")

NAMES = Script(
    "prefix after limit",
    r"""
local low = after and '(' .. after or '[' .. prefix
return redis.call('ZRANGE', KEYS[1], low, '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', 0, limit)
""",
)

# A changed score tells a sweep that is under way to leave the stream alone. The first command removes
# something, so that a full Redis lets the script go on, as a deletion needs it to.
_SCHEDULE = """
local function schedule(name, due)
  if tonumber(redis.call('ZSCORE', KEYS[2], name)) == due then due = due - 1 end
  redis.call('ZREM', KEYS[2], name)
  redis.call('ZADD', KEYS[2], whole(due), name)
  redis.call('ZADD', KEYS[1], 0, name)
end
"""

# Says that a writer is about to write to a stream. Returns until when it may.
REGISTER = Script(
    "name writer lease look_in",
    _SCHEDULE
    + """
schedule(name, now + look_in)
redis.call('ZADD', KEYS[3], whole(now + lease), writer .. ':' .. name)
return now + lease
""",
)

# Says that a writer has finished with a stream, which is then due for a look.
RELEASE = Script(
    "name writer",
    _SCHEDULE
    + """
schedule(name, now)
if writer then redis.call('ZREM', KEYS[3], writer .. ':' .. name) end
""",
)

# Returns the registrations of all writers, and those that ran out more than `margin` ago.
WRITING = Script(
    "margin",
    """
local abandoned = redis.call('ZRANGE', KEYS[3], 0, whole(now - margin), 'BYSCORE')
return {redis.call('ZRANGE', KEYS[3], 0, -1), abandoned}
""",
)

# Returns the registrations that have at least `left` still to run, oldest first.
RECENT = Script("left", "return redis.call('ZRANGE', KEYS[3], whole(now + left), '+inf', 'BYSCORE')")

DUE = Script(
    "limit", "return redis.call('ZRANGE', KEYS[2], 0, whole(now), 'BYSCORE', 'LIMIT', 0, limit, 'WITHSCORES')"
)

SCHEDULED = Script("cursor", "return redis.call('ZSCAN', KEYS[2], cursor, 'COUNT', 500)")

# Records what a look at a stream found, unless a writer has come since the look began.
RESCHEDULE = Script(
    "name score due listed",
    """
if tonumber(redis.call('ZSCORE', KEYS[2], name)) ~= score then return end
redis.call('ZREM', KEYS[2], name)
if due > 0 then redis.call('ZADD', KEYS[2], whole(due), name) end
if not listed then redis.call('ZREM', KEYS[1], name) end
""",
)
