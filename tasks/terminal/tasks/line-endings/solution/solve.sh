#!/bin/bash
cd /app || exit
find docs -type f -name '*.txt' -exec sed -i 's/\r$//' {} +
