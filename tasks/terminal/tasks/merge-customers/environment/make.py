import sqlite3

sqlite3.connect("shop.db").executescript("""
CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT UNIQUE, phone TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER REFERENCES customers, item TEXT);
CREATE TABLE gifts (id INTEGER PRIMARY KEY, sender INTEGER REFERENCES customers, receiver INTEGER REFERENCES customers);
INSERT INTO customers VALUES (1, 'Ida@example.com', NULL), (2, 'max@example.com', '201'),
    (3, 'ida@example.com', '301'), (4, ' MAX@example.com', '401'), (5, 'ida@example.com ', '501'),
    (6, 'IDA@example.com', NULL), (7, 'Uma@example.com', NULL);
INSERT INTO orders VALUES (1, 3, 'lamp'), (2, 4, 'rug'), (3, 7, 'vase'), (4, 6, 'mug');
INSERT INTO gifts VALUES (1, 5, 4), (2, 7, 3);
""")
