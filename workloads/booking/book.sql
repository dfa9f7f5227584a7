-- Sells the next seat of a show. Two buyers can read the same one.
\set show random_zipfian(1, :shows, 1.2)
\set customer random(1, :customers)
BEGIN;
SELECT seats_left FROM shows WHERE id = :show \gset
SELECT count(*) AS held FROM tickets WHERE show_id = :show AND customer_id = :customer \gset
\if :seats_left = 0 OR :held >= :ticket_limit
  \reject
\endif
\sleep 1 ms
UPDATE shows SET seats_left = :seats_left - 1 WHERE id = :show;
INSERT INTO tickets (show_id, seat, customer_id) VALUES (:show, :seats_left, :customer);
COMMIT;
