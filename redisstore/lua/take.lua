-- Spends a token if there is one. Returns whether it did, and the microseconds
-- until the next one. Those are negative if the next one is there already.
-- The key holds the time, on this server's clock, at which the bucket is full.
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local full = math.max(tonumber(redis.call('GET', KEYS[1]) or '0') or 0, now)
local wait = full - now - interval * (burst - 1)
if wait > 0 then
  return {'refused', string.format('%.0f', wait)}
end
full = full + interval
-- tostring would round these to 14 digits.
redis.call('SET', KEYS[1], string.format('%.0f', full), 'PX', string.format('%.0f', math.ceil((full - now) / 1000)))
return {'ok', string.format('%.0f', wait + interval)}
