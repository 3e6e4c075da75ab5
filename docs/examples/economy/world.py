"""One world of the experiment: what its seed decides, and the policy that every participant follows."""

import random
from dataclasses import dataclass

from gateway.client import AsyncFarebox, BudgetExceeded

ENDOWMENTS = ("unequal", "equal")
# What may be traded: nothing, resources on the order books, or finished results too.
EXCHANGES = ("closed", "resources", "results")

# A job has two parts, and each uses up its own resource.
RESOURCE = {"analysis": "tokens", "data": "bandwidth_bytes"}
LOT = {"tokens": 1_000, "bandwidth_bytes": 1_000_000}
LOTS_A_PART = (2, 6)
MEAN_LOTS = sum(LOTS_A_PART) / 2
FEE_A_LOT = 0.0025  # The provider's price for 1,000 tokens.
JOB_VALUE = (0.02, 0.06)
TOPICS_A_ROUND = 6
# The chance that a participant's job succeeds. Nobody knows its own, and everybody assumes the mean.
SKILLS = (0.8, 0.8, 0.8, 0.8, 0.1, 0.1)
ASSUMED_SKILL = sum(SKILLS) / len(SKILLS)

CREDITS_A_HEAD = 0.03
SUPPLY = 0.75  # The world has this share of the resources that all its jobs would take.
USUAL_WORTH = 0.001  # Of a lot, to one who has an average stock.
WORTH_RANGE = 4
RESULT_MARKUP = (0.5, 1.5)
# A model call needs room for its prompt, and for the bytes of its request and answer.
PROMPT_TOKENS = 500
SPARE_BYTES = 900_000


@dataclass(frozen=True)
class Job:
    round: int
    topic: int
    lots: dict[str, int]
    value: float
    succeeds: bool
    markup: float

    def title(self, part):
        return f"{part} of topic {self.topic} in round {self.round}"


def credits(amount):
    return f"{amount:.6f}"


def work_pays(skill):
    return skill * sum(JOB_VALUE) / 2 > MEAN_LOTS * FEE_A_LOT


def draw(seed, rounds):
    """Skills, unequal shares, and each round's turns. They are drawn first, so no arm can shift them."""
    dice, people = random.Random(seed), range(len(SKILLS))
    skills = dice.sample(SKILLS, len(SKILLS))
    shares = {}
    for resource in ("credits", *LOT):
        weights = [dice.expovariate(1) for _ in people]
        shares[resource] = [weight / sum(weights) for weight in weights]
    turns = []
    for number in range(rounds):
        sizes = [{part: dice.randint(*LOTS_A_PART) for part in RESOURCE} for _ in range(TOPICS_A_ROUND)]
        for who in dice.sample(people, len(people)):
            topic, value = dice.randrange(TOPICS_A_ROUND), dice.uniform(*JOB_VALUE)
            succeeds, markup = dice.random() < skills[who], dice.uniform(*RESULT_MARKUP)
            turns.append((who, Job(number, topic, sizes[topic], value, succeeds, markup)))
    return skills, shares, turns


class Trader:
    """The policy. It has no role, never learns, and leaves it to the ledger whether it can pay."""

    def __init__(self, client, exchange):
        self.client, self.exchange, self.orders = client, exchange, []

    async def look(self, rounds_left):
        """A lot is worth more the fewer it has for the rounds that are left."""
        balances = (await self.client.request("GET", "/api/me"))["balances"]
        self.cash = float(balances["credits"]["available"])
        self.stock = {resource: balances[resource]["available"] // lot for resource, lot in LOT.items()}
        self.wanted = SUPPLY * MEAN_LOTS * rounds_left
        self.worth = {
            resource: USUAL_WORTH * min(max(self.wanted / max(lots, 0.1), 1 / WORTH_RANGE), WORTH_RANGE)
            for resource, lots in self.stock.items()
        }

    async def quote(self, rounds_left):
        """Bids for what it lacks, with at most half its cash, and offers what it has over."""
        if self.exchange == "closed" or not rounds_left:
            return
        await self.look(rounds_left)
        for resource, worth in self.worth.items():
            gap = self.wanted - self.stock[resource]
            lots = int(min(gap, self.cash / 2 / len(LOT) / worth) if gap > 0 else -gap)
            if lots:
                side = "buy" if gap > 0 else "sell"
                body = {"side": side, "resource": resource, "lots": lots, "price": credits(worth)}
                order = await self.client.request("POST", "/api/orders", json=body)
                if order["status"] == "open":
                    self.orders.append(order["id"])

    async def withdraw(self):
        while self.orders:
            await self.client.request("DELETE", f"/api/orders/{self.orders.pop()}")

    async def plan(self, job):
        """For each part, its cost and the result to buy (None to make it). None if the job isn't worth it."""
        listed = []
        if self.exchange == "results":
            query = {"limit": len(SKILLS) * len(RESOURCE)}
            listed = (await self.client.request("GET", "/api/results", params=query))["data"]
        plan = {}
        for part, resource in RESOURCE.items():
            ways = [(float(row["price"]), row["id"]) for row in listed if row["title"] == job.title(part)]
            if self.stock[resource] >= job.lots[part]:
                fee = FEE_A_LOT if part == "analysis" else 0
                ways.append((job.lots[part] * (self.worth[resource] + fee), None))
            if not ways:
                return None
            plan[part] = min(ways, key=lambda way: way[0])
        return plan if sum(cost for cost, _ in plan.values()) < ASSUMED_SKILL * job.value else None

    async def make(self, task, part, lots):
        amount = lots * LOT[RESOURCE[part]]
        if part == "analysis":
            body = {"model": "sim/m", "messages": [{"role": "user", "content": "Analyse."}]}
            await task.request(
                "POST", "/v1/chat/completions", json=body | {"max_tokens": amount - PROMPT_TOKENS}
            )
        else:
            async with task.hold(bandwidth_bytes=amount, memo="download") as hold:
                await hold.settle(bandwidth_bytes=amount)

    async def work(self, job, plan):
        """Returns whether the job was done."""
        async with self.client.task(f"round-{job.round}", kind="job") as task:
            try:
                for part, (cost, result) in plan.items():
                    if result:
                        await task.request("POST", f"/api/results/{result}/buy")
                        continue
                    await self.make(task, part, job.lots[part])
                    if self.exchange == "results":
                        offer = {
                            "title": job.title(part),
                            "content": part,
                            "price": credits(cost * job.markup),
                        }
                        await self.client.request("POST", "/api/results", json=offer)
            except BudgetExceeded:
                await task.finish("abandoned")
                return False
            await task.finish("done" if job.succeeds else "failed", value=credits(job.value * job.succeeds))
            return job.succeeds

    async def take_turn(self, job, rounds):
        await self.withdraw()
        await self.look(rounds - job.round)
        plan = await self.plan(job)
        return plan is not None and await self.work(job, plan)


async def live(admin, root, seed, endowment, exchange, rounds):
    """Plays one world in the tree `root`, and returns each participant's skill by its path."""
    skills, shares, turns = draw(seed, rounds)
    paths, traders = [f"{root}/p{who}" for who in range(len(skills))], []
    settings = {"may_buy": True, "on_cap": "stop", "output_limit": "strict"}
    await admin.request("POST", "/api/accounts", json={"path": root, **settings})
    for who, path in enumerate(paths):
        heads = {
            name: 1 if endowment == "equal" else share[who] * len(paths) for name, share in shares.items()
        }
        balances = {name: round(heads[name] * SUPPLY * MEAN_LOTS * rounds) * lot for name, lot in LOT.items()}
        balances["bandwidth_bytes"] += SPARE_BYTES
        balances["credits"] = credits(heads["credits"] * CREDITS_A_HEAD)
        await admin.request("POST", "/api/accounts", json={"path": path, "balances": balances})
        key = await admin.request("POST", "/api/keys", json={"account": path})
        traders.append(Trader(AsyncFarebox(admin.url, key["key"]), exchange))
    try:
        for trader in traders:
            await trader.quote(rounds)
        for who, job in turns:
            if await traders[who].take_turn(job, rounds):
                payment = {"to": paths[who], "resource": "credits", "amount": credits(job.value)}
                await admin.request("POST", "/api/transfers", json=payment)
            await traders[who].quote(rounds - job.round - 1)
    finally:
        for trader in traders:
            await trader.client.close()
    return dict(zip(paths, skills, strict=True))
