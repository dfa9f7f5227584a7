-- lockbench and pgbench both run this file. sysbench.lua sends the same statements.
\set row random(0, 9999)
BEGIN;
SELECT id, value, version FROM peer WHERE id = :row FOR UPDATE \gset
\set value :value + 1
\set version :version + 1
UPDATE peer SET value = :value, version = :version WHERE id = :row;
COMMIT;
