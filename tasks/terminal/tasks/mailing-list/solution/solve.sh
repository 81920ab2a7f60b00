#!/bin/bash
cd /app || exit
python3 - > send.txt <<'EOF'
gone = open("unsubscribed.txt").read().lower().split()
for address in dict.fromkeys(open("signups.txt").read().lower().split()):
    if address not in gone:
        print(address)
EOF
