#!/bin/bash
cd /app || exit
cat > decode.py <<'EOF'
import struct, sys

file = open(sys.argv[1], "rb")
order = ">" if file.read(1) == b"B" else "<"
while len(head := file.read(3)) == 3:
    kind, length = struct.unpack(order + "BH", head)
    payload, checksum = file.read(length), file.read(1)
    if kind == 1 and checksum == bytes([sum(payload) % 256]):
        sensor, hundredths = struct.unpack(order + "Hh", payload)
        print(f"{sensor} {hundredths / 100:.2f}")
EOF
