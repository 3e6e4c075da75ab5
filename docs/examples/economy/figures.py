"""Reads a world's figures from the ledger, and compares worlds seed by seed."""

import math
import statistics

import numpy
from matplotlib.figure import Figure
from world import ENDOWMENTS, EXCHANGES, LOT, work_pays

# Name: the label, and the decimal places shown.
MEASURES = {
    "done": ("Tasks completed", 1),
    "cost_per_done": ("Cost per completed task (¢)", 2),
    "bill_per_done": ("Provider's bill per completed task (¢)", 2),
    "specialisation": ("Specialisation (0 to 1)", 3),
    "survival_paying": ("Survival, work that pays (%)", 0),
    "survival_losing": ("Survival, work that loses (%)", 0),
}
RESAMPLES = 10_000


async def rows_of(admin, route, **query):
    rows, cursor = [], None
    while True:
        page = await admin.request("GET", route, params={"limit": 1_000, "cursor": cursor, **query})
        rows, cursor = rows + page["data"], page["next"]
        if cursor is None:
            return rows


def specialisation(used):
    """The dissimilarity index of who used the tokens and who the bandwidth.

    It is 0 if everyone used the same mix, and 1 if nobody used both.
    """
    tokens, bandwidth = (sum(column) for column in zip(*used, strict=True))
    if not (tokens and bandwidth):
        return math.nan
    return sum(abs(own_tokens / tokens - own_bytes / bandwidth) for own_tokens, own_bytes in used) / 2


async def measure(admin, root, skills, rounds):
    accounts = {account["path"]: account for account in await rows_of(admin, "/api/accounts", under=root)}
    report = (await admin.request("GET", "/api/reports/tasks", params={"under": root, "by": "kind"}))["data"]
    done = report[0]["done"] if report else 0
    last_third = range(rounds - math.ceil(rounds / 3), rounds)

    def survives(path):
        outcomes = (accounts.get(f"{path}/round-{number}", {}).get("outcome") for number in last_third)
        return any(outcome in ("done", "failed") for outcome in outcomes)

    def survival(pays):
        return 100 * statistics.mean(survives(path) for path in skills if work_pays(skills[path]) == pays)

    bill = accounts[root]["spent"]["credits"]
    return {
        "done": done,
        "cost_per_done": 100 * float(report[0]["cost_per_done"]) if done else math.nan,
        "bill_per_done": 100 * float(bill) / done if done else math.nan,
        "specialisation": specialisation(
            [[accounts[path]["spent"][name] for name in LOT] for path in skills]
        ),
        "survival_paying": survival(True),
        "survival_losing": survival(False),
        "bill": bill,
        "refused": report[0]["abandoned"] if report else 0,
        "trades": len(await rows_of(admin, "/api/trades", account=root)),
        "results_sold": sum(result["sales"] for result in await rows_of(admin, "/api/results", account=root)),
    }


def column(worlds, name, endowment, exchange):
    """One figure of one arm, in the order of the seeds."""
    arm = (world for world in worlds if (world["endowment"], world["exchange"]) == (endowment, exchange))
    return numpy.array([world[name] for world in sorted(arm, key=lambda world: world["seed"])], dtype=float)


def effect(worlds, name, endowment, exchange):
    return column(worlds, name, endowment, exchange) - column(worlds, name, endowment, "closed")


def interval(values):
    """The mean and its 95% bootstrap interval, over the seeds in which the figure is defined."""
    values = values[~numpy.isnan(values)]
    if not len(values):
        return math.nan, math.nan, math.nan
    means = numpy.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(axis=1)
    return values.mean(), *numpy.percentile(means, [2.5, 97.5])


def table(worlds):
    """Markdown: the mean with the exchange closed, and what opening it changes."""
    lines = ["| Measure | Endowments | Closed | Resources traded | Results traded too |", "|---" * 5 + "|"]
    for name, (label, places) in MEASURES.items():
        closed = {endowment: column(worlds, name, endowment, "closed") for endowment in ENDOWMENTS}
        effects = {
            endowment: numpy.array([effect(worlds, name, endowment, exchange) for exchange in EXCHANGES[1:]])
            for endowment in ENDOWMENTS
        }
        effects["unequal less equal"] = effects["unequal"] - effects["equal"]
        for row, changes in effects.items():
            cells = [label if row == "unequal" else "", row]
            cells.append(f"{interval(closed[row])[0]:.{places}f}" if row in closed else "")
            for mean, low, high in map(interval, changes):
                text = f"{mean:+.{places}f} ({low:+.{places}f} to {high:+.{places}f})"
                cells.append(f"**{text}**" if low > 0 or high < 0 else text)
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(worlds, path):
    figure = Figure(figsize=(11, 6.4), layout="constrained")
    jitter = numpy.random.default_rng(0)
    for axes, (name, (label, _)) in zip(figure.subplots(2, 3).flat, MEASURES.items(), strict=True):
        axes.axhline(0, color="0.3", linewidth=0.8)
        styles = zip(ENDOWMENTS, (-0.17, 0.17), ("#D55E00", "#0072B2"), "os", strict=True)
        for endowment, shift, colour, marker in styles:
            for place, exchange in enumerate(EXCHANGES[1:]):
                changes, x = effect(worlds, name, endowment, exchange), place + shift
                mean, low, high = interval(changes)
                spread = x + jitter.uniform(-0.09, 0.09, len(changes))
                axes.scatter(spread, changes, s=9, color=colour, alpha=0.3, linewidths=0)
                axes.vlines(x, low, high, color=colour, linewidth=2)
                axes.plot(x, mean, marker, color=colour, label=f"{endowment} endowments")
        axes.set(xticks=[0, 1], xticklabels=["resources traded", "results traded too"], xlim=(-0.5, 1.5))
        axes.set_title(label, fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles[::2], labels[::2], loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(
        "Change from the same seed with the exchange closed: each seed, the mean and its 95% interval"
    )
    figure.savefig(path, dpi=110)
