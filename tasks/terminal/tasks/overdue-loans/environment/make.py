import sqlite3

sqlite3.connect("library.db").executescript("""
CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT, email TEXT);
CREATE TABLE loans (member INTEGER REFERENCES members, book TEXT, due TEXT, returned TEXT);
INSERT INTO members VALUES (1, 'Kim Lee', 'lee@example.org'), (2, 'Omar Said', 'omar@example.org'),
    (3, 'Kim Lee', 'kim@example.org'), (4, 'Eva Novak', 'eva@example.org');
INSERT INTO loans VALUES (1, 'Tides', '2025-05-02', NULL), (1, 'Moss', '2025-06-14', '2025-06-20 10:05'),
    (2, 'Owls', '2025-06-15', NULL), (2, 'Salt', '2025-06-01', '2025-06-15 16:40'),
    (3, 'Maps', '2025-06-10', NULL), (3, 'Clay', '2025-07-01', NULL),
    (4, 'Bees', '2025-04-11', '2025-05-30 09:12'), (4, 'Rust', '2025-06-03', '2025-06-16 08:30');
""")
