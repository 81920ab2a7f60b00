#!/bin/bash
cd /app || exit
cat > merge.py <<'EOF'
import functools, json, sys

def apply(old, new):
    if not isinstance(new, dict):
        return new
    old = old if isinstance(old, dict) else {}
    merged = {**old, **{key: apply(old.get(key), value) for key, value in new.items()}}
    return {key: value for key, value in merged.items() if value is not None}

print(json.dumps(functools.reduce(apply, [json.load(open(path)) for path in sys.argv[1:]], {})))
EOF
