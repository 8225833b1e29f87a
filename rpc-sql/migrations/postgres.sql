-- The tables of rpc-sql, in format 1. Running this again changes nothing.

-- One row for each key that has an answer. Providers delete the expired ones.
CREATE TABLE IF NOT EXISTS rpc_once (
    id         bytea PRIMARY KEY,     -- a hash of the caller, the target and the key; if the key is a version 7 UUID, its 6 bytes of time come first
    arguments  bytea NOT NULL,        -- empty unless the caller chose the key
    answer     bytea NOT NULL,        -- empty for an event
    expires_at timestamptz NOT NULL
);

CREATE INDEX IF NOT EXISTS rpc_once_expiry ON rpc_once (expires_at);

-- Takes a key for the rest of the transaction, and waits while another has it. That the key has an answer is reported as an
-- error, which lets a call begin in one round trip. An expired answer makes way for the new one.
--
-- Its arguments come in the query's comment, as `|id|lock|idle limit|`. In Postgres 13 to 15 at least, pg_stat_statements
-- keeps an entry for each CALL with other arguments, and those would push out the entries of your own queries.
CREATE OR REPLACE PROCEDURE rpc_once_claim() LANGUAGE plpgsql AS $$
DECLARE
    key_id bytea := decode(split_part(current_query(), '|', 2), 'hex');
    ignored text := set_config('idle_in_transaction_session_timeout', split_part(current_query(), '|', 4), true)
        || set_config('rpc_once.claimed', 'true', true)
        || pg_advisory_xact_lock(split_part(current_query(), '|', 3)::bigint)::text;
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        PERFORM FROM rpc_once WHERE id = key_id;
        IF NOT FOUND THEN
            RETURN;
        END IF;
    ELSE
        -- The snapshot is older than the lock, so a read could miss the answer. Under serializable it would also conflict with
        -- each call whose key is on the same page of the index. An insert that is undone has neither fault.
        BEGIN
            INSERT INTO rpc_once VALUES (key_id, '', '', 'infinity');
            RAISE no_data_found;
        EXCEPTION
            WHEN no_data_found THEN RETURN;
            WHEN unique_violation THEN NULL;
        END;
    END IF;
    DELETE FROM rpc_once WHERE id = key_id AND expires_at <= statement_timestamp();
    IF NOT FOUND THEN
        RAISE 'a repeated call gets its stored answer; this is no fault' USING ERRCODE = 'RPC01';
    END IF;
END
$$;

-- For people, not for providers: gives the id of a key's row, or NULL if it has none.
--
-- `caller` is the name of the caller's credential, or ''. `target` is like 'Ledger/withdraw', or for an event in the virtual
-- host `/`, like 'queue 1:/:11:sales.books'. `key` is the caller's own, or else the id of the call or the event.
CREATE OR REPLACE FUNCTION rpc_once_find(caller text, target text, key text) RETURNS bytea LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    millis bytea := decode(replace(substring(key FROM '[[:xdigit:]]{8}-?[[:xdigit:]]{4}'), '-', ''), 'hex');
    hashed bytea := '';
    part bytea;
BEGIN
    FOREACH part IN ARRAY ARRAY[convert_to(caller, 'UTF8'), convert_to(target, 'UTF8'), convert_to(key, 'UTF8')] LOOP
        -- Each part follows its length, as 8 bytes in little-endian order.
        hashed := hashed || set_byte(set_byte(int8send(0), 0, length(part) % 256), 1, length(part) / 256) || part;
    END LOOP;
    hashed := substr(sha256(hashed), 1, 16);
    RETURN (SELECT id FROM rpc_once WHERE id IN (hashed, millis || hashed));
END
$$;

-- It reads the table beside it, whoever calls it.
DO $$ BEGIN EXECUTE format('ALTER FUNCTION rpc_once_find SET search_path = %I', current_schema()); END $$;

-- One row. Its id tells callers which providers share this database.
CREATE TABLE IF NOT EXISTS rpc_once_store (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    format   integer NOT NULL,
    id       text NOT NULL
);

INSERT INTO rpc_once_store (format, id) VALUES (1, gen_random_uuid()::text) ON CONFLICT DO NOTHING;
