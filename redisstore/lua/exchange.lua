-- Appends a node's invalidations to the log, and returns those that it has not seen.
--
-- The log is one sorted set, so it is evicted or restored only as a whole:
--   score -1   "epoch:<epoch>:<run_id of the server that began it>:<when, in Unix seconds>"
--   score f    "floor": numbers up to f have been forgotten
--   score > f  a tag (see member.go), with the number of its latest invalidation
local log = KEYS[1]
local known, cursor, unused, channel = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local capacity, page, lifetime = tonumber(ARGV[5]), ARGV[6], tonumber(ARGV[7])
local atCursor, members = ARGV[8], {unpack(ARGV, 10)}
local watch, watchFor = KEYS[2], tonumber(ARGV[9]) -- see written.go

local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''

local first = redis.pcall('ZRANGE', log, 0, 0)
local epoch, began, since = string.match(type(first) == 'table' and first[1] or '', '^epoch:(%x+):(%x*):(%d+)$')
local now = redis.call('TIME')[1]
local floor = epoch and redis.call('ZSCORE', log, 'floor')
local latest = floor and tonumber(redis.call('ZREVRANGE', log, 0, 0, 'WITHSCORES')[2])

-- A member's number only grows, so the last one that the node saw shows whether
-- the log has gone back, even if others have appended to it since.
local function wentBack()
  return epoch == known and cursor > tonumber(floor) and (tonumber(redis.call('ZSCORE', log, atCursor) or 0) < cursor)
end

-- A restart or a failover may have undone invalidations, and brought back their entries.
if not latest or began ~= server or wentBack() then
  epoch, since, floor, latest = unused, now, '0', 0
  redis.call('DEL', log)
  redis.call('ZADD', log, -1, 'epoch:' .. epoch .. ':' .. server .. ':' .. since, 0, 'floor')
end
-- This changes nothing, but it is a write. A replica refuses it, and must not close the
-- breaker. And Redis lets a script that has written go on, even if entries have filled its memory.
redis.call('ZREM', log, '')
-- Every append renews the lifetime, so what is gone of it says how long the log has been quiet.
if #members > 0 or redis.call('PTTL', log) < lifetime / 2 then
  redis.call('PEXPIRE', log, ARGV[7])
end

if #members > 0 then
  -- Without a run_id only wentBack notices a failover. A real tag could be appended
  -- again on the new master, so the last member is a random one.
  if server == '' then
    table.insert(members, '000' .. unused) -- a stand-in, which invalidates nothing
  end
  for _, member in ipairs(members) do
    latest = latest + 1
    redis.call('ZADD', log, string.format('%.0f', latest), member)
  end
  local excess = redis.call('ZCARD', log) - 2 - capacity
  if excess > 0 then
    floor = redis.call('ZRANGE', log, excess + 1, excess + 1, 'WITHSCORES')[2]
    redis.call('ZREMRANGEBYRANK', log, 2, excess + 1)
    redis.call('ZADD', log, floor, 'floor')
  end
  redis.pcall('PUBLISH', channel, '') -- only a hint: nodes poll as well
end

if watchFor > 0 and redis.call('PTTL', watch) < watchFor then
  redis.call('SET', watch, '', 'PX', string.format('%.0f', watchFor + 10000)) -- so that few rounds renew it
end

local from = math.max(epoch == known and cursor or 0, tonumber(floor))
local reply = redis.call('ZRANGEBYSCORE', log, string.format('(%.0f', from), '+inf', 'WITHSCORES', 'LIMIT', 0, page)
table.insert(reply, epoch)
table.insert(reply, floor)
table.insert(reply, string.format('%.0f', latest))
table.insert(reply, string.format('%.0f', math.max(now - since, 0) + 1))
table.insert(reply, string.format('%.0f', math.max(lifetime - redis.call('PTTL', log), 0)))
table.insert(reply, string.format('%.0f', math.max(redis.call('PTTL', watch), 0)))
return reply
