import sys

from pricing import line_cost, with_shipping

costs = {}
for line in sys.stdin:
    customer, quantity, price = line.strip().split(",")
    costs[customer] = [*costs.get(customer, [])[-1:], line_cost(int(quantity), price)]
for customer in sorted(costs):
    print(f"{customer} {with_shipping(sum(costs[customer])) / 100:.2f}")
