"""Every command is a Lua script: atomic, and with one shape of reply whatever the client's options.

A script's keys share a hash tag. It publishes before it writes, so that a user who may not publish
changes nothing. An empty argument is an absent one. `docs/storage-format.md` describes the keys.
"""

_NOW = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""

# KEYS: a stream's head, log and usage.
_HEAD = f"""{_NOW}
local head = redis.call('HMGET', KEYS[1], 'first', 'last', 'state', 'fence', 'expires_at')
local first, last, state = tonumber(head[1]) or 1, tonumber(head[2]) or 0, head[3] or 'new'
local fence, expires_at = tonumber(head[4]) or 0, tonumber(head[5])
local expired = expires_at and expires_at <= now
if expired then first, state = last + 1, 'deleted' end
"""

FORMAT = """
local format = redis.call('GET', KEYS[1])
if not format and ARGV[1] ~= '' then redis.call('SET', KEYS[1], ARGV[1]) end
return format
"""

# After the options come the events, then for each usage event its call id, place, and if it has a cost.
APPEND = f"""{_HEAD}
local channel, listed, writer, ending = ARGV[1], ARGV[2] ~= '', 'writer:' .. ARGV[3], ARGV[6] ~= ''
local batch, offered, keep, ttl = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[7]), tonumber(ARGV[8])
local count = tonumber(ARGV[9])
if state == 'new' and not listed then return 'unlisted' end
local seen, ended_at = string.match(redis.call('HGET', KEYS[1], writer) or '', '(%d+) (%d+)')
if seen and batch <= tonumber(seen) then return tonumber(ended_at) end
if offered and offered < fence then return 'fenced' end
if state == 'ended' and count > 0 then return 'ended' end

redis.call('PUBLISH', channel, '')
local start, oldest = last, first
last = last + count
if keep then first = math.max(first, last - keep + 1) end
if ending then state = 'ended' elseif state ~= 'ended' then state = 'open' end
redis.call('HSET', KEYS[1], 'first', first, 'last', last, 'state', state, 'fence', offered or fence,
  'expires_at', ttl and now + ttl or '', writer, string.format('%s %d', ARGV[4], last))
if expired then redis.call('UNLINK', KEYS[2]) end
for i = 1, count do
  redis.call('XADD', KEYS[2], string.format('%d-0', start + i), 'event', ARGV[9 + i])
end
for i = 10 + count, #ARGV, 3 do
  local known = redis.call('HGET', KEYS[3], ARGV[i])
  if not known or (ARGV[i + 2] ~= '' and cjson.decode(known).usage.cost_usd == cjson.null) then
    redis.call('HSET', KEYS[3], ARGV[i], ARGV[9 + ARGV[i + 1]])
  end
end
if first > oldest then redis.call('XTRIM', KEYS[2], 'MINID', first) end
if ttl then redis.call('PEXPIREAT', KEYS[2], now + ttl)
elseif expires_at then redis.call('PERSIST', KEYS[2]) end
return last
"""

# The events come as one string, a line each: Redis is slow to turn a Lua table into a reply.
READ = f"""{_HEAD}
local start, room = math.max(ARGV[1] + 1, first), tonumber(ARGV[3])
local stop, lines = math.min(last, start + ARGV[2] - 1), {{}}
while start + #lines <= stop and room > 0 do
  local found = redis.call('XRANGE', KEYS[2], start + #lines, stop, 'COUNT', 50)
  if #found == 0 or found[1][1] ~= string.format('%d-0', start + #lines)
      or found[#found][1] ~= string.format('%d-0', start + #lines + #found - 1) then
    return redis.error_reply('events are missing from ' .. KEYS[2] .. ', evicted or deleted by hand')
  end
  for _, entry in ipairs(found) do
    lines[#lines + 1] = entry[2][2]
    room = room - #entry[2][2]
  end
end
return {{first, last, state, table.concat(lines, '\\n')}}
"""

DELETE = f"""{_HEAD}
if state == 'new' then return end
redis.call('PUBLISH', ARGV[1], '')
redis.call('UNLINK', KEYS[2])
redis.call('HSET', KEYS[1], 'first', last + 1, 'state', 'deleted', 'expires_at', '')
"""

USAGE = "return redis.call('HSCAN', KEYS[3], ARGV[1], 'COUNT', 1000)"
LIST = "return redis.call('ZADD', KEYS[1], 0, ARGV[1])"
NAMES = "return redis.call('ZRANGE', KEYS[1], ARGV[1], ARGV[2], 'BYLEX', 'LIMIT', 0, 500)"

GET = """
local records = {}
for i, key in ipairs(KEYS) do
  records[i] = redis.call('HMGET', key, 'value', 'version')
  records[i][3] = redis.call('PTTL', key)
end
return records
"""

# KEYS: the record, the list of keys, their deadlines, the last version, and this caller's receipt.
WRITE = f"""{_NOW}
local channel, name, data, expected, ttl = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[5]), tonumber(ARGV[6])
local seen, written = string.match(redis.call('GET', KEYS[5]) or '', '(%d+) (%d+)')
if seen and tonumber(ARGV[4]) <= tonumber(seen) then return tonumber(written) end
local function receipt(version)
  redis.call('SET', KEYS[5], string.format('%s %d', ARGV[4], version), 'EX', 86400)
  return version
end
local current = tonumber(redis.call('HGET', KEYS[1], 'version')) or 0
if expected and expected ~= current then return receipt(0) end

redis.call('PUBLISH', channel, '')
local version = receipt(redis.call('INCR', KEYS[4]))
for _, gone in ipairs(redis.call('ZRANGE', KEYS[3], 0, now - 1000, 'BYSCORE', 'LIMIT', 0, 10)) do
  redis.call('ZREM', KEYS[2], gone)
  redis.call('ZREM', KEYS[3], gone)
end
redis.call('DEL', KEYS[1])
redis.call('ZREM', KEYS[3], name)
if data == '' then
  redis.call('ZREM', KEYS[2], name)
else
  redis.call('HSET', KEYS[1], 'value', data, 'version', version)
  redis.call('ZADD', KEYS[2], 0, name)
  if ttl then
    redis.call('PEXPIREAT', KEYS[1], now + ttl)
    redis.call('ZADD', KEYS[3], now + ttl, name)
  end
end
return version
"""

# KEYS: an account's sums and counted entries. With no argument it only reads.
ADD = """
if #ARGV > 0 and redis.call('SADD', KEYS[2], ARGV[1]) == 1 then
  for i = 2, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
return redis.call('HGETALL', KEYS[1])
"""

# Returns a word for how the group stands, and the entries that this worker now holds.
TAKE = f"""{_HEAD}
local group, worker, idle, count, skip = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5] ~= ''
if redis.call('EXISTS', KEYS[2]) == 0 or expired then return {{state, {{}}}} end
local delivered
for _, info in ipairs(redis.call('XINFO', 'GROUPS', KEYS[2])) do
  if info[2] == group then delivered = tonumber(string.match(info[8], '%d+')) end
end
if not delivered then
  delivered = first - 1
  redis.call('XGROUP', 'CREATE', KEYS[2], group, delivered)
end
local function lost() return redis.call('XPENDING', KEYS[2], group, '-', first - 1, 1)[1] end
if delivered < first - 1 or lost() then
  if not skip then return {{'lost', {{}}}} end
  while lost() do redis.call('XACK', KEYS[2], group, lost()[1]) end
  if delivered < first - 1 then redis.call('XGROUP', 'SETID', KEYS[2], group, first - 1) end
end
local taken = {{}}
for i, stale in ipairs(redis.call('XPENDING', KEYS[2], group, 'IDLE', idle, '-', '+', count)) do
  taken[i] = redis.call('XCLAIM', KEYS[2], group, worker, 0, stale[1])[1]
end
if #taken == 0 then
  local fresh = redis.call('XREADGROUP', 'GROUP', group, worker, 'COUNT', count, 'STREAMS', KEYS[2], '>')
  if fresh then taken = fresh[1][2] end
end
return {{redis.call('XPENDING', KEYS[2], group)[1] > 0 and 'pending' or state, taken}}
"""

ACK = "return redis.call('XACK', KEYS[2], ARGV[1], ARGV[2])"
