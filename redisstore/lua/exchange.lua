-- Appends a node's invalidations to the log, and returns those that it has not seen.
--
-- The log is one sorted set, so it is evicted or restored only as a whole:
--   score -1   "epoch:<epoch>:<run_id of the server that began it>:<when, in Unix seconds>"
--   score f    "floor": numbers up to f have been forgotten
--   score > f  a tag or a marker (see member.go), with the number of its latest append
local log, watch, far = KEYS[1], KEYS[2], KEYS[3]
local known, cursor, atCursor, lastMarker, unused = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]
local channel, capacity, page, lifetime = ARGV[6], tonumber(ARGV[7]), ARGV[8], tonumber(ARGV[9])
local watchFor, distance, batches = tonumber(ARGV[10]), ARGV[11], {unpack(ARGV, 12)}

local function text(n) return string.format('%.0f', n) end -- tostring rounds to 14 digits

local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''

local first = redis.pcall('ZRANGE', log, 0, 0)
local epoch, began, since = string.match(type(first) == 'table' and first[1] or '', '^epoch:(%x+):(%x*):(%d+)$')
local now = tonumber(redis.call('TIME')[1])
local floor = epoch and tonumber(redis.call('ZSCORE', log, 'floor') or '')
local latest = floor and tonumber(redis.call('ZREVRANGE', log, 0, 0, 'WITHSCORES')[2])

-- A member's number only grows, so the last one that the node saw shows whether
-- the log has gone back, even if others have appended to it since.
local function wentBack()
  return epoch == known and cursor > floor and (tonumber(redis.call('ZSCORE', log, atCursor) or 0) < cursor)
end

-- A restart or a failover may have undone invalidations, and brought back their entries.
if not latest or began ~= server or wentBack() then
  epoch, since, floor, latest = unused, now, 0, 0
  redis.call('DEL', log)
  redis.call('ZADD', log, -1, 'epoch:' .. epoch .. ':' .. server .. ':' .. text(since), 0, 'floor')
end
-- The marker of a confirmed batch is no longer needed once another batch follows. Either
-- way this is a write: a replica refuses it, so the breaker stays open, and Redis lets a
-- script that has written go on, even if entries have filled its memory.
redis.call('ZREM', log, #batches > 0 and lastMarker or '')

local after, appended = latest, {}
local function append(member)
  latest = latest + 1
  redis.call('ZADD', log, text(latest), member)
  table.insert(appended, member)
end
for _, batch in ipairs(batches) do
  -- A batch begins with its marker. If the log has that, only the reply was lost.
  if not redis.call('ZSCORE', log, string.match(batch, '%x+')) then
    for member in string.gmatch(batch, '%x+') do
      append(member)
    end
  end
end

if #appended > 0 then
  -- Without a run_id only wentBack notices a failover. A real tag could be appended
  -- again on the new master, so the last member is a random marker.
  if server == '' then
    append('000' .. unused)
  end
  local excess = redis.call('ZCARD', log) - 2 - capacity
  if excess > 0 then
    floor = tonumber(redis.call('ZRANGE', log, excess + 1, excess + 1, 'WITHSCORES')[2])
    redis.call('ZREMRANGEBYRANK', log, 2, excess + 1)
    redis.call('ZADD', log, text(floor), 'floor')
  end
  -- If this is denied, nodes find the members when they poll.
  redis.pcall('PUBLISH', channel, '1 ' .. epoch .. ' ' .. text(after) .. ' ' .. table.concat(appended, ' '))
end
-- Every append renews the lifetime, so what is gone of it says how long the log has been quiet.
if #appended > 0 or redis.call('PTTL', log) < lifetime / 2 then
  redis.call('PEXPIRE', log, text(lifetime))
end

-- See written.go.
if watchFor > 0 and redis.call('PTTL', watch) < watchFor then
  redis.call('SET', watch, '', 'PX', text(watchFor + 10000)) -- so that few rounds renew it
end

-- See distance.go. Each round trip, in ms, is scored by when a node last reported it.
if distance ~= '0' then
  redis.call('ZADD', far, text(now), distance)
  redis.call('PEXPIRE', far, 3000)
end
local farthest = 0
for _, reported in ipairs(redis.call('ZRANGEBYSCORE', far, text(now - 2), '+inf')) do
  farthest = math.max(farthest, tonumber(reported))
end

local from = math.max(epoch == known and cursor or 0, floor)
local reply = redis.call('ZRANGEBYSCORE', log, '(' .. text(from), '+inf', 'WITHSCORES', 'LIMIT', 0, page)
local age, quiet = (math.max(now - since, 0) + 1) * 1000, math.max(lifetime - redis.call('PTTL', log), 0)
for _, value in ipairs({epoch, from, latest, age, quiet, math.max(redis.call('PTTL', watch), 0), farthest}) do
  table.insert(reply, value)
end
return reply
