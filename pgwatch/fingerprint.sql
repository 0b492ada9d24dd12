-- A number that changes with any DDL that could change an answer. A catalog row's xmin changes
-- whenever the row does. Temporary tables, VACUUM and ANALYZE leave the number alone.
WITH relations AS MATERIALIZED (
	SELECT oid, concat_ws(' ', oid, relname, relnamespace, relowner, relacl, reloptions, relrowsecurity, relforcerowsecurity,
		-- TRUNCATE gives a table a new file. Partitions do not inherit the trigger that would report it.
		CASE WHEN NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'doorstep_pgwatch_truncate' AND tgenabled = 'A')
			AND relkind = 'r' AND relhastriggers THEN relfilenode END) AS state
	FROM pg_class c WHERE oid >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'v', 'm', 'f', 'c', 'S')
)
SELECT coalesce(sum(hashtextextended(state, 0)), 0) FROM (
	SELECT state FROM relations
	UNION ALL SELECT xmin::text FROM pg_attribute WHERE attrelid = ANY (ARRAY(SELECT oid FROM relations)) AND attnum > 0
	UNION ALL SELECT xmin::text FROM pg_trigger WHERE tgrelid = ANY (ARRAY(SELECT oid FROM relations))
	UNION ALL SELECT xmin::text FROM pg_constraint WHERE conrelid = ANY (ARRAY(SELECT oid FROM relations))
	UNION ALL SELECT xmin::text FROM pg_rewrite WHERE ev_class = ANY (ARRAY(SELECT oid FROM relations))
	UNION ALL SELECT indexrelid::text FROM pg_index WHERE indrelid = ANY (ARRAY(SELECT oid FROM relations)) AND indisunique
	UNION ALL SELECT xmin::text FROM pg_namespace WHERE nspname !~ '^pg_'
	UNION ALL SELECT xmin::text FROM pg_proc WHERE oid >= 16384
	UNION ALL SELECT xmin::text FROM pg_operator WHERE oid >= 16384
	UNION ALL SELECT xmin::text FROM pg_cast WHERE oid >= 16384
	UNION ALL SELECT xmin::text FROM pg_inherits
	UNION ALL SELECT xmin::text FROM pg_enum
	UNION ALL SELECT xmin::text FROM pg_policy
	UNION ALL SELECT xmin::text FROM pg_auth_members WHERE EXISTS (SELECT FROM pg_policy)
	UNION ALL SELECT oid::text FROM pg_roles WHERE (rolsuper OR rolbypassrls) AND EXISTS (SELECT FROM pg_policy)
) states
