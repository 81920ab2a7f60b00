#!/bin/bash
cd /app || exit
sed -i 's/\[-1:\]//; s/sorted(costs)/costs/' invoice.py
sed -i '1i from decimal import Decimal' pricing.py
sed -i 's/round(\(.*\))$/int(\1 + Decimal("0.5"))/; s/float(/Decimal(/; s/ > / >= /' pricing.py
