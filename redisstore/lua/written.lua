-- Gives a URL a new version for all but its writer.
local url, writer, unused = KEYS[1], ARGV[1], ARGV[2]

local seen = version(url, writer, '+' .. unused, ARGV[3], true)
local lifetime = math.max(tonumber(ARGV[3]), redis.call('PTTL', url))
redis.call('DEL', url) -- as the first write, this lets the script go on in a full Redis
redis.call('HSET', url, writer, seen, 'others', unused)
redis.call('PEXPIRE', url, string.format('%.0f', lifetime))
return {'ok'}
