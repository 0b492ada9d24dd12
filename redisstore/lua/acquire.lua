-- Takes a resource's lock and clears its fingerprint, unless the fingerprint matches.
local lock, last = KEYS[1], KEYS[2]
local token, lifetime, fingerprint = ARGV[1], ARGV[2], ARGV[3]

local holder = redis.call('GET', lock)
if holder and holder ~= token and holder ~= token .. '!' then -- a repeated call finds its own
  return {'busy'}
end
-- A write comes first. A replica, whose fingerprint may be old, refuses it. And
-- Redis lets a script that has written go on, even if entries have filled its memory.
redis.call('DEL', lock)

-- With the server's history in it, a fingerprint cannot come back from a snapshot
-- or a lagging replica. Where that is unknown, none is kept.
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
