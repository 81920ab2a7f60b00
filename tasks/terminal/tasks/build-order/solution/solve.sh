#!/bin/bash
cd /app || exit
cat > order.py <<'EOF'
import collections, sys

rules, left, queue, built = collections.defaultdict(set), {}, [sys.argv[1]], []
for name, _, needs in (line.partition(":") for line in sys.stdin):
    rules[name.strip()].update(needs.split())
for name in queue:
    left[name] = rules[name]
    queue += rules[name] - set(queue)
while ready := [name for name in left if not left[name]]:
    built.append(min(ready))
    left = {name: needs - {built[-1]} for name, needs in left.items() if name != built[-1]}
print("cycle" if left else "\n".join(built))
EOF
