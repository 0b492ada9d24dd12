-- Ends a run: stores its entry, or leaves a mark in place of its lease, or neither.
local entry, lease = KEYS[1], KEYS[2]
local token, data, mark, lifetime = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local holder = redis.call('GET', lease)
if data ~= '' then
  redis.call('SET', entry, data, 'PX', lifetime)
  if holder == token or holder == 'unstored' or holder == 'unshareable' then
    redis.call('DEL', lease)
  end
elseif holder == token and mark ~= '' then
  redis.call('DEL', entry) -- the handler now answers otherwise
  redis.call('SET', lease, mark, 'PX', lifetime)
elseif holder == token then
  redis.call('DEL', lease)
end
return {'ok'}
