-- Ends a run: stores its entry, or leaves a marker in place of its lease, or neither.
local entry, lease = KEYS[1], KEYS[2]
local token, data, marker, lifetime = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local holder = redis.call('GET', lease)
if data ~= '' then
  redis.call('SET', entry, data, 'PX', lifetime)
  if holder == token or holder == 'unstored' or holder == 'unshareable' then
    redis.call('DEL', lease)
  end
elseif holder == token and marker ~= '' then
  redis.call('DEL', entry) -- it no longer is what the handler answers
  redis.call('SET', lease, marker, 'PX', lifetime)
elseif holder == token then
  redis.call('DEL', lease)
end
return {'ok'}
