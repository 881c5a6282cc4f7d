"""Generate prices.csv. The prices are made up, with a pattern planted for an agent to find.

Each day's return is noise plus a hidden trend, which is up or down and flips about every 40 days.
Real markets offer nothing so plain.
"""

import csv
from pathlib import Path

import numpy as np

DAYS = 6000
GROWTH, TREND, NOISE = 0.0003, 0.004, 0.01  # of the daily log return
FLIP_CHANCE = 1 / 40


def main() -> None:
    random = np.random.default_rng(0)
    trend = np.cumprod(np.where(random.random(DAYS) < FLIP_CHANCE, -1, 1))
    prices = 100 * np.exp(np.cumsum(GROWTH + TREND * trend + NOISE * random.standard_normal(DAYS)))
    with Path(__file__).with_name("prices.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["day", "close"])
        writer.writerows((day, f"{price:.2f}") for day, price in enumerate(prices))


if __name__ == "__main__":
    main()
