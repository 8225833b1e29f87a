-- The tables of rpc-sql, in format 1. Running this again changes nothing.

-- One row for each key that has an answer. Providers delete the expired ones.
CREATE TABLE IF NOT EXISTS rpc_once (
    id         BLOB PRIMARY KEY,      -- a hash of the caller, the target and the key; if the key is a version 7 UUID, its 6 bytes of time come first
    arguments  BLOB NOT NULL,         -- empty unless the caller chose the key
    answer     BLOB NOT NULL,         -- empty for an event
    expires_at REAL NOT NULL          -- a Julian day: datetime(expires_at) shows it
);

CREATE INDEX IF NOT EXISTS rpc_once_expiry ON rpc_once (expires_at);

-- One row. Its id tells callers which providers share this database.
CREATE TABLE IF NOT EXISTS rpc_once_store (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    format   INTEGER NOT NULL,
    id       TEXT NOT NULL
);

INSERT OR IGNORE INTO rpc_once_store VALUES (1, 1, lower(hex(randomblob(16))));
