-- Spends a token, and returns how many microseconds to wait if there is none.
-- The key holds the time, on this server's clock, at which the bucket is full.
local interval, burst = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local full = math.max(tonumber(redis.call('GET', KEYS[1]) or '0') or 0, now) + interval
local wait = full - now - interval * burst
if wait > 0 then
  return {string.format('%.0f', wait)}
end
-- tostring would round these to 14 digits.
redis.call('SET', KEYS[1], string.format('%.0f', full), 'PX', string.format('%.0f', math.ceil((full - now) / 1000)))
return {'0'}
