-- history returns what tells this server's data from a snapshot's or a lagging replica's:
-- its replication ID, which changes on a restart and on a promotion. A server that answers
-- INFO but has no such section, as miniredis does, has no replica. Otherwise it returns nil.
local function history()
  local info = redis.pcall('INFO', 'replication')
  if type(info) == 'string' then
    return string.match(info, 'master_replid:%x+')
  end
  if type(redis.pcall('INFO', 'stats')) == 'string' then
    return ''
  end
  return nil
end
