CREATE TABLE shows (id INT PRIMARY KEY, seats_left INT NOT NULL);
CREATE TABLE customers (id INT PRIMARY KEY);

-- A unique seat would turn a double booking into an error. It is left out, so that the checks find it.
CREATE TABLE tickets (
  show_id INT NOT NULL,
  seat INT NOT NULL,
  customer_id INT NOT NULL,
  FOREIGN KEY (show_id) REFERENCES shows (id),
  FOREIGN KEY (customer_id) REFERENCES customers (id)
);
CREATE INDEX ON tickets (show_id, customer_id);

INSERT INTO shows SELECT n, 1000000 FROM generate_series(1, 100) AS n;
INSERT INTO customers SELECT n FROM generate_series(1, 500) AS n;
