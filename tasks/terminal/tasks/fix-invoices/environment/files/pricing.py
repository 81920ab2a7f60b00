def line_cost(quantity, price):
    return round(quantity * float(price) * (90 if quantity > 10 else 100))


def with_shipping(cents):
    return cents if cents > 5000 else cents + 499
