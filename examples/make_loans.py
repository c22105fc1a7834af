"""Writes loans.csv and applications.csv. The loans are simulated, and as untidy as a real export.

python examples/make_loans.py
"""

from pathlib import Path

import numpy as np

PAST, NEW = 1000, 5
HEADER = "loan_id;applied;purpose;amount;income;years_in_job;late_payments;home"

random, count = np.random.default_rng(4), PAST + NEW
applied = np.datetime64("2023-01-01") + np.sort(random.integers(730, size=count))
purpose = random.choice(
    ["car", "education", "furniture", "business"], count, p=[0.4, 0.2, 0.25, 0.15]
)
home = random.choice(["own", "rent"], count)
income = random.lognormal(10.5, 0.45, count).round(-2)
amount = random.lognormal(8.9, 0.6, count).round(-1)
years, late = random.exponential(5, count).round(1), random.poisson(0.6, count)
risk = (
    2.2 * np.log(amount / income)
    + 1.1 * late
    - 0.9 * np.sqrt(years)
    + 1.6 * (purpose == "business")
)
is_lost = random.logistic(size=count) < risk + 2.6

lines = []
for j in range(count):
    typed = purpose[j].capitalize() if random.random() < 0.05 else purpose[j]
    known = "n/a" if random.random() < 0.06 else f"{income[j]:.0f}"
    cells = [
        f"L-{j + 1:04}",
        applied[j].item().strftime("%d.%m.%Y"),
        typed,
        f"{amount[j]:.0f} €",
        known,
    ]
    lines.append(";".join([*cells, f"{years[j]}".replace(".", ","), str(late[j]), home[j]]))

# Only a loan that was lost is ever written off, so that column gives the outcome away.
endings = [
    f"{0.6 * size:.0f};default" if lost else ";repaid"
    for size, lost in zip(amount, is_lost, strict=True)
]
past = [f"{line};{ending}" for line, ending in zip(lines[:PAST], endings, strict=False)]
files = {
    "loans.csv": [
        "Consumer loans 2023-2024 (simulated)",
        "",
        f"{HEADER};written_off;outcome",
        *past,
    ],
    "applications.csv": [HEADER, *lines[PAST:]],
}
for name, content in files.items():
    Path(__file__).with_name(name).write_text("\n".join(content) + "\n", encoding="utf-8")
