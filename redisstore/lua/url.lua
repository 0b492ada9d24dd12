-- A URL's versions are a hash with two fields. The latest writer's field keeps the
-- version that it saw before its write, and 'others' has the version for the rest.
--
-- version returns the one that writer sees, and keeps the hash for lifetime ms. A URL
-- without a hash gets an unused version, since its hash may have been evicted. With
-- mayBeEmpty, on a server that has evicted nothing, it has the version '' and needs no hash.
local function version(url, writer, unused, lifetime, mayBeEmpty)
  local own, others = unpack(redis.call('HMGET', url, writer, 'others'))
  if not others then
    local stats = mayBeEmpty and redis.pcall('INFO', 'stats')
    if type(stats) == 'string' and not string.find(stats, '\nevicted_keys:[1-9]') then
      return ''
    end
    others = unused
    redis.call('DEL', url) -- as the first write, this lets the script go on in a full Redis
    redis.call('HSET', url, 'others', others)
  end
  if redis.call('PTTL', url) < tonumber(lifetime) then
    redis.call('PEXPIRE', url, lifetime)
  end
  return own or others
end
