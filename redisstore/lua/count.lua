-- Counts a request against a window. Returns how many requests are left, or -1
-- for a refusal, and the milliseconds until the window ends.
local requests = tonumber(ARGV[1])

local left = redis.call('PTTL', KEYS[1])
if left <= 0 then
  redis.call('SET', KEYS[1], 1, 'PX', ARGV[2])
  return {string.format('%.0f', requests - 1), ARGV[2]}
end
local remaining = -1
if tonumber(redis.call('GET', KEYS[1])) < requests then
  remaining = requests - redis.call('INCR', KEYS[1])
end
return {string.format('%.0f', remaining), string.format('%.0f', left)}
