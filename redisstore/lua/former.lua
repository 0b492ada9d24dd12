-- The first release counted a quota in a fixed window, a plain number. This removes that
-- number, and returns it with the milliseconds that it has left. A number with the key
-- 'copied' beside it only repeats what a sliding window has counted.
local function takeFormer(fixed, copied)
  local left = redis.call('PTTL', fixed)
  if left <= 0 or redis.call('EXISTS', copied) == 1 then
    return {0, 0}
  end
  local count = tonumber(redis.call('GET', fixed))
  redis.call('DEL', fixed)
  return {count, left}
end
