#!/bin/bash
cd /app || exit
python3 - > sales.csv <<'EOF'
import csv

regions = {row["store"]: row["region"] for row in csv.DictReader(open("data/stores.csv"))}
totals = dict.fromkeys(sorted(regions.values()), 0)
for row in {row["order"]: row for row in csv.DictReader(open("data/orders.csv"))}.values():
    if row["status"] == "paid":
        totals[regions[row["store"]]] += float(row["amount"].strip("$").replace(",", ""))
print("region,total", *(f"{region},{total:.2f}" for region, total in totals.items()), sep="\n")
EOF
