CREATE TABLE shows (id INT PRIMARY KEY, seats_left INT NOT NULL);
CREATE TABLE customers (id INT PRIMARY KEY);

-- A unique seat would turn a double booking into an error. It is left out, so that the checks find it.
CREATE TABLE tickets (
  show_id INT NOT NULL,
  seat INT NOT NULL,
  customer_id INT NOT NULL,
  INDEX (show_id, customer_id),
  FOREIGN KEY (show_id) REFERENCES shows (id),
  FOREIGN KEY (customer_id) REFERENCES customers (id)
);

INSERT INTO customers
  WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 500)
  SELECT n FROM numbers;
INSERT INTO shows SELECT id, 1000000 FROM customers WHERE id <= 100;
