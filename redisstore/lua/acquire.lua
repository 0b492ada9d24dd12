-- Takes a resource's lock and clears its fingerprint, unless the fingerprint matches.
local lock, last = KEYS[1], KEYS[2]
local token, lifetime, fingerprint = ARGV[1], ARGV[2], ARGV[3]

local holder = redis.call('GET', lock)
if holder and holder ~= token and holder ~= token .. '!' then -- a repeated call finds its own
  return {'busy'}
end
-- Write something first. A replica, whose fingerprint may be old, then stops the script.
-- And Redis lets a script that has written go on, even if entries have filled its memory.
redis.call('DEL', lock)

-- The stored fingerprint includes the server's history, so one from a snapshot or a
-- lagging replica does not match. If the history is unknown, none is stored.
local history = fingerprint ~= '' and history()
local stored = ''
if history then
  if KEYS[3] then
    fingerprint = fingerprint .. version(KEYS[3], ARGV[4], ARGV[5], ARGV[6], true)
  end
  -- As an integer, it takes no memory of its own.
  local sum = redis.sha1hex(history .. fingerprint)
  stored = string.format('%.0f%09.0f', tonumber(string.sub(sum, 1, 8), 16) + 1, tonumber(string.sub(sum, 9, 18), 16) % 1e9)
  if redis.call('GET', last) == stored then
    return {'unchanged'}
  end
end
redis.call('SET', lock, token, 'PX', lifetime)
redis.call('DEL', last)
return {'granted', stored}
