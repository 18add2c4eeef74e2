"""How a piece of Lua becomes a script that serves many calls at once.

Sending a command costs the client far more than running it costs Redis. So the calls of one script that are
made together travel as one command, with their arguments packed as MessagePack.
"""

from hashlib import sha1

_WRAPPER = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(number) return string.format('%d', number) end
-- Lua can pass only some thousands of arguments, so a command on a long list is made in slices.
local function sliced(command, key, list)
  local replies = {{}}
  for from = 1, #list, 4000 do
    local reply = redis.call(command, key, unpack(list, from, math.min(from + 3999, #list)))
    if from == 1 then
      replies = reply
    elseif type(reply) == 'table' then
      for i = 1, #reply do replies[from + i - 1] = reply[i] end
    end
  end
  return replies
end

local function run({parameters})
{body}
end

local replies, used = {{}}, 0
for i, call in ipairs({{cmsgpack.unpack(ARGV[1])}}) do
  replies[i] = run({{unpack(KEYS, used + 1, used + call[1])}}, unpack(call, 2, {last})) or false
  used = used + call[1]
end
return replies
"""


class Script:
    """The body of a Lua function of `KEYS` and the named `parameters`. None arrives as nil."""

    def __init__(self, parameters: str, body: str) -> None:
        names = ["KEYS", *parameters.split()]
        self.source = _WRAPPER.format(parameters=", ".join(names), body=body, last=len(names))
        self.digest = sha1(self.source.encode(), usedforsecurity=False).hexdigest()
