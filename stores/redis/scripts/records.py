"""Scripts on records and sums."""

from opencode_rx.stores.redis.scripts.script import Script

GET = Script(
    "",
    """
local records = {}
for i, key in ipairs(KEYS) do
  records[i] = redis.call('HMGET', key, 'value', 'version')
  records[i][3] = redis.call('PTTL', key)
end
return records
""",
)

# The keys are the record, the list of keys, their deadlines, the last version, and this caller's receipt.
# It publishes before it writes, so that a user who may not publish changes nothing.
PUT = Script(
    "channel name data number expected ttl receipt_ms",
    """
local seen, written = string.match(redis.call('GET', KEYS[5]) or '', '(%d+) (%d+)')
if seen and number <= tonumber(seen) then return tonumber(written) end
local function receipt(version)
  redis.call('SET', KEYS[5], string.format('%d %d', number, version), 'PX', receipt_ms)
  return version
end
local current = tonumber(redis.call('HGET', KEYS[1], 'version')) or 0
if expected and expected ~= current then return receipt(0) end

redis.call('PUBLISH', channel, '')
local version = receipt(redis.call('INCR', KEYS[4]))
for _, gone in ipairs(redis.call('ZRANGE', KEYS[3], 0, whole(now - 1000), 'BYSCORE', 'LIMIT', 0, 10)) do
  redis.call('ZREM', KEYS[2], gone)
  redis.call('ZREM', KEYS[3], gone)
end
redis.call('DEL', KEYS[1])
redis.call('ZREM', KEYS[3], name)
if data then
  redis.call('HSET', KEYS[1], 'value', data, 'version', whole(version))
  redis.call('ZADD', KEYS[2], 0, name)
  if ttl then
    redis.call('PEXPIREAT', KEYS[1], whole(now + ttl))
    redis.call('ZADD', KEYS[3], whole(now + ttl), name)
  end
else
  redis.call('ZREM', KEYS[2], name)
end
return version
""",
)

# The keys are an account's sums and its counted entries. With no entry it only reads.
ADD = Script(
    "entry amounts",
    """
if entry and redis.call('SADD', KEYS[2], entry) == 1 then
  for name, amount in pairs(amounts) do redis.call('HINCRBY', KEYS[1], name, whole(amount)) end
end
return redis.call('HGETALL', KEYS[1])
""",
)
