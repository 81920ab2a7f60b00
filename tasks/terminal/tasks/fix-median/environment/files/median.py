import sys

values = sorted(line.strip() for line in sys.stdin if line.strip())
print(float(values[len(values) // 2]))
