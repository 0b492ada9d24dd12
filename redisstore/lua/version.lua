-- Returns a URL's version on a Cluster. Its master may fail over while the
-- fingerprint's does not, so the answer includes this one's replication ID.
local info = redis.pcall('INFO', 'replication')
local history = type(info) == 'string' and string.match(info, 'master_replid:%x+') or ARGV[2]
return {history .. version(KEYS[1], ARGV[1], ARGV[2], ARGV[3], false)}
