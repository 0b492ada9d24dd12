-- Gives a URL a new version for all but its writer.
--
-- The key is a hash. The latest writer's field has the version that it saw before,
-- and 'others' the version for the rest. A URL without a key has the empty version,
-- which leaves a fingerprint as the first release made it.
local url, writer, unused, lifetime = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3])

local own, others = unpack(redis.call('HMGET', url, writer, 'others'))
lifetime = math.max(lifetime, redis.call('PTTL', url))
redis.call('DEL', url) -- as the first write, this lets the script go on in a full Redis
redis.call('HSET', url, writer, own or others or '', 'others', unused)
redis.call('PEXPIRE', url, string.format('%.0f', lifetime))
return {'ok'}
