-- What a watcher knows of the schema, as the JSON of a catalog.
WITH schemas AS (
	SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^(pg_|(information_schema|doorstep_pgwatch)$)'
), relations AS (
	SELECT c.*, nspname FROM pg_class c JOIN schemas s ON s.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
), functions AS (
	SELECT p.*, lanname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
	WHERE p.oid >= 16384 AND prorettype <> 'trigger'::regtype -- lower oids are PostgreSQL's own
), definitions("Name", "Kind", "Text", "NeedsCall") AS (
	SELECT relname, 'view', pg_get_viewdef(oid), false FROM relations WHERE relkind = 'v'
	UNION ALL
	SELECT relname, 'policy', concat_ws(' ', pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)), false
	FROM pg_policy JOIN relations r ON r.oid = polrelid WHERE relrowsecurity
	UNION ALL -- a function of one row can be written like a column
	SELECT proname, 'function', CASE prosrc WHEN '' THEN substring(pg_get_functiondef(oid) FROM '\n.*') ELSE prosrc || E'\n' || pg_get_function_arguments(oid) END,
		NOT EXISTS (SELECT FROM pg_type t WHERE t.oid = proargtypes[0] AND typtype IN ('c', 'p'))
	FROM functions WHERE lanname IN ('sql', 'plpgsql')
	UNION ALL -- compiled functions are taken at their word, but those like crosstab run the SQL that they are given
	SELECT proname, 'unreadable', '', true FROM functions
	WHERE lanname NOT IN ('sql', 'plpgsql')
		AND (lanname NOT IN ('c', 'internal') OR provolatile = 'v' OR provolatile = 's' AND proretset)
	UNION ALL -- an operator, a cast or an aggregate stands for calls of its functions
	SELECT name, 'function', format('%I()', f.proname), needs_call FROM functions f JOIN (
		SELECT oprname, oprcode::oid, false FROM pg_operator
		UNION ALL
		SELECT typname, castfunc, false FROM pg_cast JOIN pg_type t ON t.oid = casttarget
		UNION ALL
		SELECT proname, unnest(ARRAY[aggtransfn, aggfinalfn, aggmtransfn, aggminvtransfn, aggmfinalfn])::oid, true
		FROM pg_aggregate JOIN functions a ON a.oid = aggfnoid
	) caller(name, callee, needs_call) ON callee = f.oid WHERE lanname NOT IN ('c', 'internal')
)
SELECT json_build_object(
	'Database', current_database(),
	'Role', current_user,
	'Definitions', (SELECT json_agg(d) FROM definitions d),
	'Unstable', (
		SELECT json_object_agg(proname, true) FROM pg_proc
		WHERE oid < 16384 AND proname !~ '^(set_config$|pg_sleep|pg_advisory_|pg_typeof$|pg_column_size$)' AND (provolatile = 'v'
			OR provolatile = 's' AND proname ~ '^(pg_|has_|txid_)|_to_xml|_description$|^(now|age|(statement|transaction)_timestamp)$')),
	'Tables', (SELECT json_object_agg(r.oid, json_build_object(
		'Schema', nspname,
		'Name', relname,
		'Kind', relkind,
		'Root', coalesce(pg_partition_root(r.oid), r.oid)::oid::bigint,
		'Children', ARRAY(SELECT inhrelid::bigint FROM pg_inherits WHERE inhparent = r.oid),
		'HasPolicies', relrowsecurity,
		'Restricted', row_security_active(r.oid),
		'Readable', has_table_privilege(session_user, coalesce(pg_partition_root(r.oid), r.oid), 'SELECT'),
		'Reported', (
			SELECT min(encode(tgargs, 'escape')) FROM pg_trigger
			WHERE tgrelid = r.oid AND tgname ^@ 'doorstep_pgwatch_rows_' AND tgenabled = 'A'),
		'Columns', (SELECT json_object_agg(attname, json_build_object(
			'Type', atttypid::bigint,
			'Collated', EXISTS (SELECT FROM pg_collation c WHERE c.oid = attcollation AND NOT collisdeterministic),
			'Unique', EXISTS (SELECT FROM pg_index WHERE indrelid = r.oid AND indisunique AND indkey[indnkeyatts - 1] = attnum),
			'References', ARRAY(
				SELECT json_build_object('Table', confrelid::bigint, 'Column', parent.attname)
				FROM pg_constraint JOIN pg_attribute parent ON parent.attrelid = confrelid AND parent.attnum = confkey[1]
				WHERE conrelid = r.oid AND contype = 'f' AND convalidated AND conkey = ARRAY[a.attnum])
		)) FROM pg_attribute a WHERE attrelid = r.oid AND NOT attisdropped)
	)) FROM relations r WHERE relkind <> 'v')
)
