-- Counts a request against a client's sliding window. Returns how many requests
-- are left, or -1 for a refusal, and the microseconds until one more is.
--
-- The window is a list of groups of consecutive requests, oldest first, each
--   "<when its first came, in µs> <requests before it> <requests up to its last>"
local list = KEYS[1]
local requests, length, groupSize = tonumber(ARGV[1]), ARGV[2] * 1000, tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function format(began, before, through)
  return string.format('%.0f %.0f %.0f', began, before, through)
end

local function group(index)
  local began, before, through = string.match(redis.call('LINDEX', list, index) or '', '^(%d+) (%d+) (%d+)$')
  return began and {began = tonumber(began), left = began + length - now, before = tonumber(before), through = tonumber(through)}
end

-- The first release's count becomes the first group. Where that is in another slot, the caller has taken it.
local former = KEYS[2] and takeFormer(KEYS[2], KEYS[3]) or {tonumber(ARGV[4]), tonumber(ARGV[5])}
if former[1] > 0 and redis.call('EXISTS', list) == 0 then
  redis.call('RPUSH', list, format(now + former[2] * 1000 - length, 0, former[1]))
  redis.call('PEXPIRE', list, ARGV[2])
end

local first = group(0)
while first and first.left <= 0 do
  redis.call('LPOP', list)
  first = group(0)
end
local last = group(-1)
local used = first and last.through - first.before or 0

if used >= requests then
  local index, oldest = 0, first
  while last.through - oldest.through >= requests do -- only after the limit was lowered
    index = index + 1
    oldest = group(index)
  end
  return {-1, oldest.left}
end
if last and last.through - last.before < groupSize then
  redis.call('LSET', list, '-1', format(last.began, last.before, last.through + 1))
else
  local before = last and last.through or 0
  redis.call('RPUSH', list, format(now, before, before + 1))
  redis.call('PEXPIRE', list, ARGV[2])
end
return {requests - used - 1, first and first.left or length}
