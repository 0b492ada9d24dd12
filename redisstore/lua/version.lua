-- Returns a URL's version as one writer sees it; see written.lua.
local own, others = unpack(redis.call('HMGET', KEYS[1], ARGV[1], 'others'))
return {own or others or ''}
