-- Returns whether a failover can be detected, and the eviction policy as far as a script can see it.
local info = redis.pcall('INFO', 'memory')
return {history() and 'detected' or '', type(info) == 'string' and string.match(info, 'maxmemory_policy:([%w-]+)') or ''}
