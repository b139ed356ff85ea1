r"""Two named inputs, each with its own mapper. For a plain join, the built-in `join` is faster.

spillmr run sample_data/jobs/join.py \
--input users=sample_data/users.csv --input orders=sample_data/orders.csv
"""

from decimal import Decimal

import spillmr

USER, ORDER = 0, 1


class OrdersWithNames(spillmr.Job):
    """Each order with its user's name, which is missing if the user is unknown."""

    inputs = {
        "users": spillmr.Input(format="csv", mapper="map_user"),
        "orders": spillmr.Input(format="csv", mapper="map_order"),
    }
    # The user comes before the orders, so those need not be held in memory.
    sort_values = spillmr.By(0)
    columns = ["user_id", "name", "order_id", "amount"]

    def map_user(self, path, row):
        yield int(row["user_id"]), (USER, row["name"])

    def map_order(self, path, row):
        yield int(row["user_id"]), (ORDER, int(row["order_id"]), Decimal(row["amount"]))

    def reducer(self, user_id, rows):
        name = None
        for side, *cells in rows:
            if side == USER:
                (name,) = cells
            else:
                yield user_id, (name, *cells)
