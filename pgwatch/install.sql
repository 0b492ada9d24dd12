-- Lets doorstep's package pgwatch follow the writes to this database. It may be run again.
-- pgwatch.Install commits before each step, so that it holds one table's lock at a time.
DO $install$
DECLARE
	wanted regclass[] := ARRAY[/* tables */]::text[]; -- with none, all that this role owns
	target regclass;
	body text;
	reporter text;
	reported text;
	outdated name;
	members regclass[];
	member regclass;
	disabled record;
BEGIN
	/* step */ PERFORM pg_advisory_xact_lock(hashtext('doorstep_pgwatch')); -- one installation at a time

	IF to_regnamespace('doorstep_pgwatch') IS NULL THEN
		CREATE SCHEMA doorstep_pgwatch;
		COMMENT ON SCHEMA doorstep_pgwatch IS 'version 1';

		-- A change is an operation, and hashes of columns' names and of keys.
		-- A row with pruned_below records that the changes of older transactions were deleted.
		CREATE UNLOGGED TABLE doorstep_pgwatch.changes (
			xid bigint NOT NULL DEFAULT txid_current(),
			relation oid,
			change text[],
			pruned_below bigint
		) WITH (vacuum_truncate = false);
		CREATE INDEX ON doorstep_pgwatch.changes (xid);

		-- A crash or a failover empties both tables. Watchers then find another epoch.
		CREATE UNLOGGED TABLE doorstep_pgwatch.epoch (
			single bool PRIMARY KEY DEFAULT true CHECK (single),
			id uuid NOT NULL DEFAULT gen_random_uuid()
		);
		INSERT INTO doorstep_pgwatch.epoch DEFAULT VALUES;

		-- Returns the changes of the transactions that an earlier snapshot could not see. A key can be
		-- guessed from its hash, so a role that may not read a table learns only that it has changed.
		CREATE FUNCTION doorstep_pgwatch.poll_v1(
			first_unseen bigint, running bigint[],
			OUT snapshot pg_snapshot, OUT epoch uuid, OUT changes text, OUT pruned_below bigint
		) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
		SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
		DECLARE
			horizon bigint := txid_snapshot_xmax(txid_current_snapshot()); -- a restored dump may hold higher ids
		BEGIN
			SELECT pg_current_snapshot(), (SELECT id FROM doorstep_pgwatch.epoch WHERE single),
				string_agg(c.relation::text || ' ' || CASE
					WHEN has_table_privilege(session_user, coalesce(pg_partition_root(c.relation), c.relation), 'SELECT')
					THEN array_to_string(c.change, ' ') ELSE '*' END, ','),
				max(c.pruned_below)
			INTO snapshot, epoch, changes, pruned_below
			FROM (
				SELECT * FROM doorstep_pgwatch.changes WHERE xid >= first_unseen AND xid < horizon
				UNION ALL
				SELECT * FROM doorstep_pgwatch.changes WHERE xid = ANY (running)
			) c;
		END $$;

		-- Keeps the newest 10,000 changes. It waits for no lock, and never fails its caller.
		CREATE FUNCTION doorstep_pgwatch.prune() RETURNS void
		LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
		DECLARE
			horizon bigint := txid_snapshot_xmax(txid_current_snapshot());
			kept bigint;
			cutoff bigint;
			previous bigint;
		BEGIN
			-- A serializable transaction that reads the changes conflicts with all other writers, so it is the last resort.
			IF current_setting('transaction_isolation') = 'serializable' AND pg_relation_size('doorstep_pgwatch.changes') < 8e6 THEN
				RETURN;
			END IF;
			SELECT count(*), min(xid), coalesce(max(pruned_below), 0) INTO kept, cutoff, previous
			FROM (SELECT * FROM doorstep_pgwatch.changes WHERE xid < horizon ORDER BY xid DESC LIMIT 10000) newest;
			IF kept < 10000 THEN
				RETURN;
			END IF;
			-- Under a long transaction deleted rows stay in the index, so most calls start where the last one
			-- stopped. One in 17 starts from zero, for the rows that were locked or uncommitted then.
			IF date_part('microseconds', clock_timestamp())::int % 17 = 0 THEN
				previous := 0;
			END IF;
			DELETE FROM doorstep_pgwatch.changes WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM doorstep_pgwatch.changes WHERE xid >= previous AND xid < cutoff FOR UPDATE SKIP LOCKED));
			INSERT INTO doorstep_pgwatch.changes (pruned_below) VALUES (cutoff);
		EXCEPTION WHEN OTHERS THEN
			RETURN;
		END $$;

		CREATE FUNCTION doorstep_pgwatch.truncated() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			INSERT INTO doorstep_pgwatch.changes (relation, change) VALUES (TG_RELID, '{*}');
			IF date_part('microseconds', clock_timestamp())::int % 1999 = 0 THEN
				PERFORM doorstep_pgwatch.prune();
			END IF;
			RETURN NULL;
		END $$;

		-- Triggers run as the writer, and any role may be the watcher's.
		GRANT USAGE ON SCHEMA doorstep_pgwatch TO PUBLIC;
		GRANT INSERT (relation, change) ON doorstep_pgwatch.changes TO PUBLIC;
		GRANT INSERT (single) ON doorstep_pgwatch.epoch TO PUBLIC;
		GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA doorstep_pgwatch TO PUBLIC;
	ELSIF to_regproc('doorstep_pgwatch.poll_v1') IS NULL THEN
		RAISE 'the schema doorstep_pgwatch is not of version 1';
	END IF;

	IF cardinality(wanted) = 0 THEN
		wanted := ARRAY(
			SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^(pg_|(information_schema|doorstep_pgwatch)$)'
				AND pg_has_role(c.relowner, 'USAGE') AND has_schema_privilege(n.oid, 'USAGE')
				AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e'));
	ELSIF EXISTS (SELECT FROM pg_class WHERE oid = ANY (wanted) AND relkind NOT IN ('r', 'p')) THEN
		RAISE 'only tables can be followed, and not all of % are', wanted USING HINT = 'For a view, name its tables.';
	END IF;
	wanted := ARRAY(
		WITH RECURSIVE family(oid) AS (
			SELECT coalesce(pg_partition_root(t), t)::oid FROM unnest(wanted) t
			UNION
			SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
		) SELECT oid FROM family JOIN pg_class USING (oid) WHERE relkind IN ('r', 'p') AND relpersistence <> 't' ORDER BY oid);

	-- Partitions inherit their root's row trigger, later ones too.
	FOR target IN SELECT oid FROM pg_class WHERE oid = ANY (wanted) AND NOT relispartition ORDER BY oid LOOP
		/* step */ PERFORM pg_advisory_xact_lock(hashtext('doorstep_pgwatch'));
		members := ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (ARRAY(SELECT relid FROM pg_partition_tree(target)) || target) AND relkind <> 'f');
		WITH indexed AS (
			SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
			WHERE indrelid = ANY (members)
			UNION
			SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
			WHERE conrelid = target AND contype = 'f'
		), columns AS (
			SELECT attnum, attname, encode(substr(sha256(convert_to(attname, 'UTF8')), 1, 4), 'hex') AS id,
				format('record_image_ne(ROW(OLD.%1$I), ROW(NEW.%1$I))', attname) AS differs,
				CASE WHEN attname IN (TABLE indexed) AND atttypid = ANY ('{int2,int4,int8,uuid,text,varchar}'::regtype[])
					THEN $$encode(substr(sha256(convert_to(%L || %s.%I::text, 'UTF8')), 1, 4), 'hex')$$ END AS key
			FROM pg_attribute WHERE attrelid = target AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v'
		), expressions AS (
			SELECT *, format(key, attname || '=', 'OLD', attname) AS old_key, format(key, attname || '=', 'NEW', attname) AS new_key
			FROM columns
		)
		-- PL/pgSQL compiles each expression that it reaches once in each transaction, so the usual path has few.
		SELECT format($body$
DECLARE
	counter text := concat('doorstep_pgwatch.rows_', TG_RELID);
	tally text := current_setting(counter, true); -- a dot for each row of this table and transaction
	words text[];
BEGIN
	IF octet_length(tally) >= 500 THEN
		IF octet_length(tally) = 500 THEN
			tally := set_config(counter, concat(tally, '.'), true);
			INSERT INTO doorstep_pgwatch.changes (relation, change) VALUES (TG_RELID, '{*}');
		END IF;
		RETURN NULL;
	END IF;
	tally := set_config(counter, concat(tally, '.'), true);
	BEGIN
		IF TG_OP = 'UPDATE' THEN
			words := ARRAY['update'%s%s];
			IF words && %L THEN -- a key has changed
				words := words || ARRAY[NULL%s];
			END IF;
		ELSIF TG_OP = 'DELETE' THEN
			words := ARRAY['delete'%2$s];
		ELSE -- Replication checks no foreign keys, so old rows may refer to the new one, as to a deleted one.
			words := ARRAY[CASE current_setting('session_replication_role') WHEN 'replica' THEN 'delete' ELSE 'insert' END%4$s];
		END IF;
	EXCEPTION WHEN OTHERS THEN -- a column was renamed, dropped or given another type
		words := '{*}';
	END;
	INSERT INTO doorstep_pgwatch.changes (relation, change) VALUES (TG_RELID, words);
	IF date_part('microseconds', clock_timestamp())::int %% 1999 = 0 THEN -- by chance; a sequence would change lastval()
		PERFORM doorstep_pgwatch.prune();
	END IF;
	RETURN NULL;
END $body$,
				string_agg(format(', CASE WHEN %s THEN %L END', differs, '.' || id), '' ORDER BY attnum),
				string_agg(', ' || old_key, '' ORDER BY attnum),
				coalesce(array_agg('.' || id ORDER BY attnum) FILTER (WHERE key IS NOT NULL), '{}'),
				string_agg(', ' || new_key, '' ORDER BY attnum)),
			concat('v1', string_agg(concat(' c', id, CASE WHEN key IS NOT NULL THEN ' k' || id END), '' ORDER BY attnum))
		INTO body, reported FROM expressions;

		reporter := 'doorstep_pgwatch.changed_' || encode(substr(sha256(convert_to(body, 'UTF8')), 1, 12), 'hex');
		IF to_regproc(reporter) IS NULL THEN
			EXECUTE format('CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %L', reporter, body);
			EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', reporter);
		END IF;
		IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgfoid = to_regproc(reporter)) THEN
			FOR outdated IN SELECT tgname FROM pg_trigger WHERE tgrelid = target AND tgname ^@ 'doorstep_pgwatch_rows_' LOOP
				EXECUTE format('DROP TRIGGER %I ON %s', outdated, target);
			END LOOP;
			-- The name is unique, since a table cannot become a partition of one that has a trigger of the same name.
			-- The argument tells watchers which columns and keys the function reports.
			EXECUTE format('CREATE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION %s(%L)',
				'doorstep_pgwatch_rows_' || target::oid::text, target, reporter, reported);
		END IF;

		FOREACH member IN ARRAY members LOOP
			CONTINUE WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = member AND tgname = 'doorstep_pgwatch_truncate');
			EXECUTE format('CREATE TRIGGER doorstep_pgwatch_truncate AFTER TRUNCATE ON %s EXECUTE FUNCTION doorstep_pgwatch.truncated()', member);
		END LOOP;

		-- ALWAYS includes logical replication.
		FOR disabled IN SELECT tgrelid, tgname FROM pg_trigger WHERE tgrelid = ANY (members) AND tgname ^@ 'doorstep_pgwatch_' AND tgenabled <> 'A' LOOP
			EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', disabled.tgrelid::regclass, disabled.tgname);
		END LOOP;
	END LOOP;

	/* step */ PERFORM pg_advisory_xact_lock(hashtext('doorstep_pgwatch'));
	FOR reporter IN
		SELECT oid::regproc FROM pg_proc p
		WHERE pronamespace = 'doorstep_pgwatch'::regnamespace AND proname ^@ 'changed_' AND pg_has_role(proowner, 'USAGE')
			AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = p.oid)
	LOOP
		EXECUTE format('DROP FUNCTION %s', reporter);
	END LOOP;
END $install$;
