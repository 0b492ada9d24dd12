-- Returns a URL's version on a Cluster. Its master may fail over while the
-- fingerprint's does not, so the answer includes this one's replication ID.
return {(history() or ARGV[2]) .. version(KEYS[1], ARGV[1], ARGV[2], ARGV[3], false)}
