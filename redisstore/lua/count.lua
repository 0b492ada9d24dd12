-- Counts a request against a client's sliding window. Returns how many requests
-- are left, or -1 for a refusal, and the microseconds until one more is.
--
-- The window is a list of groups of consecutive requests, oldest first, each
--   "<when its first came, in µs> <requests before it> <requests up to its last>"
--
-- Nodes of the first release count in a fixed window instead, a plain number.
-- Each request is added to that too, and what they added is held against this
-- one. A hash beside the number says how much of it was not theirs.
--
-- KEYS are the list, the number and the hash. Where the list is in another slot,
-- a first call has only the other two and returns what is held and for how long,
-- and a second has only the list, and that answer at the end of ARGV.
local requests, length, groupSize = tonumber(ARGV[1]), ARGV[2] * 1000, tonumber(ARGV[3])
local name, kind, otherKind = ARGV[4], ARGV[5], ARGV[6]
local list, fixed, shares = KEYS[1], KEYS[2], KEYS[3]
if #KEYS == 2 then
  list, fixed, shares = nil, KEYS[1], KEYS[2]
end

local function text(n) return string.format('%.0f', n) end

-- Returns what others have counted in the fixed window, and its microseconds left.
local function readFixed()
  local left = redis.call('PTTL', fixed)
  if left <= 0 then
    return 0, 0
  end
  local ours, owner, otherKinds = unpack(redis.call('HMGET', shares, 'ours', 'owner', otherKind))
  -- The key goes by a quota's place among equal ones. After a deploy that moved
  -- them, the count is still that of the named quota which was there first.
  if name ~= '' and owner and owner ~= name then
    return 0, 0
  end
  return math.max(redis.call('GET', fixed) - (ours or 0), 0) + (otherKinds or 0), left * 1000
end

local function countFixed()
  if redis.call('PTTL', fixed) <= 0 then
    redis.call('SET', fixed, 0, 'PX', ARGV[2])
    redis.call('DEL', shares)
  end
  redis.call('INCR', fixed)
  redis.call('HINCRBY', shares, 'ours', 1)
  if kind ~= '' then
    redis.call('HINCRBY', shares, kind, 1)
  end
  if name ~= '' then
    redis.call('HSETNX', shares, 'owner', name)
  end
  redis.call('PEXPIRE', shares, text(math.max(redis.call('PTTL', fixed), 1)))
end

local held, heldFor = tonumber(ARGV[7]), tonumber(ARGV[8])
if fixed then
  held, heldFor = readFixed()
end
if not list then
  countFixed()
  return {text(held), text(heldFor)}
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function group(index)
  local began, before, through = string.match(redis.call('LINDEX', list, index) or '', '^(%d+) (%d+) (%d+)$')
  return began and {began = began, left = began + length - now, before = tonumber(before), through = tonumber(through)}
end

local first = group(0)
while first and first.left <= 0 do
  redis.call('LPOP', list)
  first = group(0)
end
local last = group(-1)
local used = first and last.through - first.before or 0

-- Returns the time until n of the list's requests have stopped counting.
local function untilFreed(n)
  if n <= 0 then
    return 0
  elseif n > used then
    return math.huge
  end
  local index, g = 0, first
  while g.through - first.before < n do -- more than once only after the limit was lowered, or with some held
    index = index + 1
    g = group(index)
  end
  return g.left
end

-- The same for all requests, of which the held ones stop counting together.
local function untilRoom(n)
  return math.min(untilFreed(n), math.max(heldFor, untilFreed(n - held)))
end

if used + held >= requests then
  return {'-1', text(untilRoom(used + held - requests + 1))}
end
if last and last.through - last.before < groupSize then
  redis.call('LSET', list, '-1', last.began .. ' ' .. text(last.before) .. ' ' .. text(last.through + 1))
else
  local before = last and last.through or 0
  redis.call('RPUSH', list, text(now) .. ' ' .. text(before) .. ' ' .. text(before + 1))
  redis.call('PEXPIRE', list, ARGV[2])
end
if fixed then
  countFixed()
end
first, used = group(0), used + 1
return {text(requests - used - held), text(untilRoom(1))}
