-- Returns the server's replication ID and eviction policy, as far as a script can see them.
local function field(section, name)
  local info = redis.pcall('INFO', section)
  return type(info) == 'string' and string.match(info, name .. ':([%w-]+)') or ''
end
return {field('replication', 'master_replid'), field('memory', 'maxmemory_policy')}
