-- The owner of a lock frees it, and sets the fingerprint. Anyone else may have
-- changed the resource without the lock. That caller clears the fingerprint, and
-- adds '!' to the lock so that its owner sets none.
local lock, last = KEYS[1], KEYS[2]
local token, stored, lifetime = ARGV[1], ARGV[2], ARGV[3]

local holder = redis.call('GET', lock)
if not holder and redis.call('GET', last) == stored then -- a repeated call, or the latest write was the same
  return {'ok'}
end
-- This is the script's first write, so a full server refuses it and does not grow.
local kept = holder == token and stored ~= '' and redis.pcall('SET', last, stored, 'PX', lifetime).ok
if not kept then
  redis.call('DEL', last)
end
if holder == token or holder == token .. '!' then
  redis.call('DEL', lock)
elseif holder and string.sub(holder, -1) ~= '!' then
  redis.call('SET', lock, holder .. '!', 'PX', math.max(redis.call('PTTL', lock), 1))
end
return {'ok'}
