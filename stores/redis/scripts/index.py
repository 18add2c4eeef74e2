"""Scripts on the index. Its keys are a hash of the rows, and a sorted set that keeps them in order."""

from opencode_rx.stores.redis.scripts.script import Script

# Both reads return one string, with each key followed by its value.
_JOINED = r"""
local parts, count = {}, 0
for i, value in ipairs(sliced('HMGET', KEYS[1], keys)) do
  if value then parts[count + 1], parts[count + 2], count = keys[i], value, count + 2 end
end
return table.concat(parts, '\30')
"""

GET = Script("keys", _JOINED)

SCAN = Script(
    "low high limit reverse",
    """
local keys
if reverse then
  keys = redis.call('ZRANGE', KEYS[2], '(' .. high, '[' .. low, 'BYLEX', 'REV', 'LIMIT', 0, limit)
else
  keys = redis.call('ZRANGE', KEYS[2], '[' .. low, '(' .. high, 'BYLEX', 'LIMIT', 0, limit)
end
"""
    + _JOINED,
)

# Writes only if the rows `checked` still have the values `expected`. `rows` alternates keys and values.
# A full Redis lets a script go on once it has tried to remove something, so it can still be pruned.
SWAP = Script(
    "checked expected gone rows",
    """
for i, value in ipairs(sliced('HMGET', KEYS[1], checked)) do
  if value ~= expected[i] then return 0 end
end
redis.call('HDEL', KEYS[1], '')
sliced('HDEL', KEYS[1], gone)
sliced('ZREM', KEYS[2], gone)
sliced('HSET', KEYS[1], rows)
for i = 1, #rows, 2 do rows[i], rows[i + 1] = '0', rows[i] end
sliced('ZADD', KEYS[2], rows)
return 1
""",
)
