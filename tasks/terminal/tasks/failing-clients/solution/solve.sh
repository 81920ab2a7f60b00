#!/bin/bash
cd /app || exit
grep -hE '" 5[0-9]{2} [0-9]+$' logs/* | cut -d' ' -f1 | sort | uniq -c | sort -rn |
    sed -nE '1,3s/ *([0-9]+) (.*)/\2 \1/p' > clients.txt
