"""Scripts on one stream. Their keys are its head, log, marks and facts."""

from opencode_rx.stores.redis.scripts.script import Script

_HEAD = """
local head = redis.call('HMGET', KEYS[1], 'first', 'last', 'state', 'fence', 'expires_at')
local first, last, state = tonumber(head[1]) or 1, tonumber(head[2]) or 0, head[3] or 'new'
local fence, expires_at = tonumber(head[4]) or 0, tonumber(head[5])
local expired = expires_at and expires_at <= now
if expired then first, state = last + 1, 'deleted' end
"""

# A mark is stored as the stream's last number when it was set, a space, and its value.
_DROP_OLD_MARKS = """
local function drop_old_marks(cursor, count)
  local found = redis.call('HSCAN', KEYS[3], cursor, 'COUNT', count)
  for i = 1, #found[2], 2 do
    local seq = tonumber(string.match(found[2][i + 1], '%d+'))
    if seq < first then redis.call('HDEL', KEYS[3], found[2][i]) end
  end
  return found[1]
end
"""

_FIND_MARKS = """
local function find_marks(names)
  local found = (state == 'new' or state == 'deleted') and {} or sliced('HMGET', KEYS[3], names)
  for i = 1, #names do found[i] = found[i] and string.match(found[i], ' (.*)') or '' end
  return found
end
"""

# Returns the new last number, or a word for why not, or the marks that it found if any differs.
# The fifth key is the caller's receipt, by which a retry is known if the append has no `writer`.
# The marks are `names`, with the `expected` and the new `values`.
# `places` says which of the `lines` matter to the index. They wait under `facts` until they are in it.
APPEND = Script(
    "channel deadline fresh writer batch receipt_ms offered ending keep ttl "
    "lines places deliver names expected values",
    _HEAD
    + _DROP_OLD_MARKS
    + _FIND_MARKS
    + r"""
local receipt
if writer then receipt = redis.call('HGET', KEYS[1], 'writer:' .. writer)
else receipt = redis.call('GET', KEYS[5]) end
if receipt then
  local seen, ended_at = string.match(receipt, '(%d+) (%d+)')
  if batch <= tonumber(seen) then return tonumber(ended_at) end
end
if now > deadline or (not fresh and (state == 'new' or state == 'deleted')) then return 'unregistered' end
if offered and offered < fence then return 'fenced' end
if names then
  local found = find_marks(names)
  for i = 1, #names do
    if found[i] ~= expected[i] then return found end
  end
end
if state == 'ended' and #lines > 0 then return 'ended' end
if not redis.acl_check_cmd('PUBLISH', channel, '') then return 'may not publish' end

local start, oldest = last, first
last = last + #lines
if keep then first = math.max(first, last - keep + 1) end
if ending then state = 'ended' elseif state ~= 'ended' then state = 'open' end
local first_text, last_text = whole(first), whole(last)
-- This is the first write, so a Redis that is full refuses here, before anything has changed.
redis.call('HSET', KEYS[1], 'first', first_text, 'last', last_text, 'state', state,
  'fence', whole(offered or fence), 'expires_at', ttl and whole(now + ttl) or '')
receipt = string.format('%d %d', batch, last)
if writer then redis.call('HSET', KEYS[1], 'writer:' .. writer, receipt)
else redis.call('SET', KEYS[5], receipt, 'PX', receipt_ms) end
if expired then redis.call('UNLINK', KEYS[2], KEYS[3]) end
local call, format, log = redis.call, string.format, KEYS[2]
for i = 1, #lines do call('XADD', log, format('%d-0', start + i), 'event', lines[i]) end
if #places > 0 then
  local facts = {whole(start)}
  for i, place in ipairs(places) do
    facts[2 * i], facts[2 * i + 1] = whole(start + place), lines[place]
  end
  redis.call('ZADD', KEYS[4], facts[1], table.concat(facts, '\30'))
end
if first > oldest then
  redis.call('XTRIM', KEYS[2], 'MINID', first_text)
  local cursor = redis.call('HGET', KEYS[1], 'marks_cursor') or 0
  redis.call('HSET', KEYS[1], 'marks_cursor', drop_old_marks(cursor, 10 + 4 * (names and #names or 0)))
end
if names then
  local set, count, unset, prefix = {}, 0, {}, last_text .. ' '
  for i = 1, #names do
    local new = values[i]
    if new ~= expected[i] and new == '' then
      unset[#unset + 1] = names[i]
    elseif new ~= expected[i] then
      set[count + 1], set[count + 2], count = names[i], prefix .. new, count + 2
    end
  end
  sliced('HSET', KEYS[3], set)
  sliced('HDEL', KEYS[3], unset)
end
for i = 2, 3 do
  if ttl then redis.call('PEXPIREAT', KEYS[i], whole(now + ttl))
  elseif expires_at then redis.call('PERSIST', KEYS[i]) end
end
local news = first_text .. ' ' .. last_text .. ' ' .. state
if deliver then news = news .. '\30' .. table.concat(lines, '\30') end
redis.call('PUBLISH', channel, news)
return last
""",
)

# The events come as one string, since Redis is slow to turn a Lua table into a reply. It asks for as many at
# a time as should fit the room that is left, going by the size of those before.
READ = Script(
    "after limit room",
    _HEAD
    + r"""
local start = math.max(after + 1, first)
local stop, lines, taken, size, count = math.min(last, start + limit - 1), {}, 0, 0, 4
while start + taken <= stop and size < room do
  local from = start + taken
  local found = redis.call('XRANGE', KEYS[2], whole(from), whole(stop), 'COUNT', count)
  if #found == 0 or found[#found][1] ~= string.format('%d-0', from + #found - 1) then return 'missing' end
  for i = 1, #found do
    if size >= room then break end
    local line = found[i][2][2]
    taken, size = taken + 1, size + #line
    lines[taken] = line
  end
  count = math.max(1, math.min(4 * count, 100, math.ceil((room - size) * taken / size)))
end
return {first, last, state, table.concat(lines, '\30')}
""",
)

MARKS = Script("names", _HEAD + _FIND_MARKS + "return find_marks(names)")

# Carries out `Backend.trim`, and tells whether the stream is now deleted. A full Redis allows a script to go
# on once it has removed something, so that comes first.
TRIM = Script(
    "channel cut",
    _HEAD
    + _DROP_OLD_MARKS
    + """
if state == 'new' then return 0 end
redis.call('PUBLISH', channel, '')
if not cut or cut > last then
  redis.call('UNLINK', KEYS[2], KEYS[3])
  redis.call('HSET', KEYS[1], 'first', whole(last + 1), 'state', 'deleted', 'expires_at', '')
  return 1
end
if cut > first then
  first = cut
  redis.call('XTRIM', KEYS[2], 'MINID', whole(first))
  redis.call('HSET', KEYS[1], 'first', whole(first))
  local cursor = '0'
  repeat cursor = drop_old_marks(cursor, 1000) until cursor == '0'
end
return 0
""",
)

# Returns whether more are waiting, and the oldest facts that are not yet in the index.
FACTS = Script(
    "room",
    """
local taken, size = {}, 0
repeat
  local found = redis.call('ZRANGE', KEYS[4], #taken, #taken + 9)
  for _, facts in ipairs(found) do
    taken[#taken + 1] = facts
    size = size + #facts
  end
until #found < 10 or size >= room
return {size >= room and 1 or 0, taken}
""",
)

DROP_FACTS = Script("upto", "return redis.call('ZREMRANGEBYSCORE', KEYS[4], 0, whole(upto))")

# Returns the stream's state and last number, and when it should be looked at again, or 0 for never.
# A deleted stream's head is removed `grace` after the first look that found it so.
INSPECT = Script(
    "grace",
    _HEAD
    + """
if state ~= 'deleted' then return {state, last, expires_at or 0} end
local noticed = redis.call('HMGET', KEYS[1], 'deleted_at', 'deleted_last')
local deleted_at = tonumber(noticed[2]) == last and tonumber(noticed[1]) or now
if deleted_at + grace <= now then
  redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3])
  return {state, last, 0}
end
redis.call('UNLINK', KEYS[2], KEYS[3])
redis.call('HSET', KEYS[1], 'deleted_at', whole(deleted_at), 'deleted_last', whole(last))
return {state, last, deleted_at + grace}
""",
)

# Returns a word for how the consumer group stands, and the entries that this worker now holds.
TAKE = Script(
    "group worker idle count skip",
    _HEAD
    + """
if redis.call('EXISTS', KEYS[2]) == 0 or expired then return {state, {}} end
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
  if not skip then return {'lost', {}} end
  while lost() do redis.call('XACK', KEYS[2], group, lost()[1]) end
  if delivered < first - 1 then redis.call('XGROUP', 'SETID', KEYS[2], group, first - 1) end
end
local taken = {}
for i, stale in ipairs(redis.call('XPENDING', KEYS[2], group, 'IDLE', idle, '-', '+', count)) do
  taken[i] = redis.call('XCLAIM', KEYS[2], group, worker, 0, stale[1])[1]
end
if #taken == 0 then
  local fresh = redis.call('XREADGROUP', 'GROUP', group, worker, 'COUNT', count, 'STREAMS', KEYS[2], '>')
  if fresh then taken = fresh[1][2] end
end
return {redis.call('XPENDING', KEYS[2], group)[1] > 0 and 'pending' or state, taken}
""",
)

ACK = Script("group id", "return redis.call('XACK', KEYS[2], group, id)")
