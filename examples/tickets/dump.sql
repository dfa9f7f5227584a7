-- The tables of app.py on PostgreSQL, with a few rows. It stands for a dump of your own database.

CREATE TABLE buyers (id serial PRIMARY KEY, token varchar(40) NOT NULL UNIQUE);
CREATE TABLE shows (id serial PRIMARY KEY, title varchar(80) NOT NULL, price int NOT NULL, seats int NOT NULL);
CREATE TABLE tickets (id serial PRIMARY KEY, show_id int NOT NULL REFERENCES shows, buyer_id int NOT NULL REFERENCES buyers);

INSERT INTO buyers (token) SELECT 'buyer-' || number FROM generate_series(1, 100) AS number;
INSERT INTO shows (title, price, seats) SELECT 'Night ' || number, 30, 50000 FROM generate_series(1, 10) AS number;
