CREATE TABLE IF NOT EXISTS products (
    id         BIGINT PRIMARY KEY,
    name       TEXT   NOT NULL,
    price      BIGINT NOT NULL, -- in cents
    attributes JSONB  NOT NULL  -- any object; SQLite keeps it as text
);

CREATE TABLE IF NOT EXISTS orders (
    id         BIGINT PRIMARY KEY,
    tenant     TEXT   NOT NULL,
    customer   TEXT   NOT NULL,
    product_id BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS cards (
    id      BIGINT PRIMARY KEY,
    balance BIGINT NOT NULL CHECK (balance >= 0)
);

CREATE TABLE IF NOT EXISTS ledger (
    card_id BIGINT NOT NULL,
    amount  BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS devices (
    id         TEXT PRIMARY KEY,
    state      TEXT NOT NULL, -- these three hold JSON, as the device sent it
    firmware   TEXT NOT NULL,
    changed_at TEXT NOT NULL
);

-- The seed. SQLite needs a WHERE before ON CONFLICT.
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
INSERT INTO products
SELECT i, 'Product ' || i, 100 + i * 37 % 5000,
       json('{"color":"' || CASE i % 3 WHEN 0 THEN 'red' WHEN 1 THEN 'green' ELSE 'blue' END || '","size":' || (1 + i % 5) || '}')
FROM n WHERE true ON CONFLICT DO NOTHING;

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
INSERT INTO orders
SELECT i,
       CASE WHEN i % 7 < 5 THEN 'north' ELSE 'south' END,
       CASE WHEN i % 7 < 3 THEN 'alice' WHEN i % 7 < 5 THEN 'carol' ELSE 'bob' END,
       1 + i * i % 997
FROM n WHERE true ON CONFLICT DO NOTHING;

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100)
INSERT INTO cards
SELECT i, 100
FROM n WHERE true ON CONFLICT DO NOTHING;
