-- Fills and indexes two tables in memory, then joins, groups, sorts, searches, updates and deletes.
PRAGMA temp_store = MEMORY;
CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT, region INTEGER);
CREATE TABLE sale (id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER, note TEXT);
CREATE INDEX sale_by_customer ON sale (customer);

INSERT INTO customer SELECT value, printf('name-%x', value * 2654435761 % 1000003), value % 50
FROM generate_series(1, 20000);
INSERT INTO sale SELECT value, value * 7919 % 20000 + 1, value * 104729 % 9973, printf('item %d', value * 31 % 5003)
FROM generate_series(1, 200000);
CREATE INDEX sale_by_note ON sale (note);

SELECT region, count(*), sum(cents) FROM sale JOIN customer ON customer.id = sale.customer
GROUP BY region ORDER BY 3 DESC, 1 LIMIT 5;
SELECT name, (SELECT max(cents) FROM sale WHERE sale.customer = customer.id) AS best FROM customer
ORDER BY best DESC, name LIMIT 5;
SELECT count(DISTINCT cents) FROM sale WHERE note LIKE '%1_3%';
SELECT sum(place) FROM (SELECT rank() OVER (PARTITION BY customer ORDER BY cents) AS place FROM sale);

UPDATE sale SET note = upper(note), cents = cents + 1 WHERE id % 4 = 0;
DELETE FROM sale WHERE cents < 2000;
SELECT count(*), sum(cents), min(note) FROM sale;
