-- Returns the entry, unless it is the one that the node has rejected. Then it
-- takes the lease, or says who has it.
local entry, lease = KEYS[1], KEYS[2]
local rejected, last, token, lifetime = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

-- A key of another type counts as no entry.
local id = redis.call('TYPE', entry).ok == 'string' and redis.call('GETRANGE', entry, 0, last) or ''
if id ~= '' and id ~= rejected then
  return {'entry', redis.call('GET', entry), string.format('%.0f', redis.call('PTTL', entry))}
end
if token == '' then
  return {'none'}
end
local holder = redis.call('GET', lease)
if holder and holder ~= token then -- a repeated call finds its own
  return {'held', holder}
end
redis.call('SET', lease, token, 'PX', lifetime)
return {'granted'}
