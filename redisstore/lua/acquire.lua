-- Takes a resource's lock and clears its fingerprint, unless the fingerprint matches.
local lock, last = KEYS[1], KEYS[2]
local token, lifetime, fingerprint = ARGV[1], ARGV[2], ARGV[3]

if redis.call('EXISTS', lock) == 1 then
  return {'busy'}
end
local stored = ''
if fingerprint ~= '' then
  -- The replication ID changes on a restart and on a promotion, so a fingerprint
  -- cannot come back from a snapshot or a lagging replica.
  -- As an integer, it takes no memory of its own.
  local info = redis.pcall('INFO', 'replication')
  local sum = redis.sha1hex((type(info) == 'string' and string.match(info, 'master_replid:%x+') or '') .. fingerprint)
  stored = string.format('%.0f%09.0f', tonumber(string.sub(sum, 1, 8), 16) + 1, tonumber(string.sub(sum, 9, 18), 16) % 1e9)
  if redis.call('GET', last) == stored then
    return {'unchanged'}
  end
end
redis.call('SET', lock, token, 'PX', lifetime)
redis.call('DEL', last)
return {'granted', stored}
