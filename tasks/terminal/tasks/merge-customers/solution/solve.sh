#!/bin/bash
cd /app || exit
python3 - <<'EOF'
import sqlite3

sqlite3.connect("shop.db").executescript("""
CREATE TEMP TABLE moves AS SELECT id AS old, phone AS number,
    (SELECT min(id) FROM customers WHERE lower(trim(email)) = lower(trim(c.email))) AS kept FROM customers c;
UPDATE orders SET customer = (SELECT kept FROM moves WHERE old = customer);
UPDATE gifts SET sender = (SELECT kept FROM moves WHERE old = sender);
UPDATE gifts SET receiver = (SELECT kept FROM moves WHERE old = receiver);
DELETE FROM customers WHERE id NOT IN (SELECT kept FROM moves);
UPDATE customers SET email = lower(trim(email)),
    phone = coalesce(phone, (SELECT number FROM moves WHERE kept = id AND number NOT NULL ORDER BY old DESC));
""")
EOF
