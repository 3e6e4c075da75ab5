"""Many calls and short-lived tasks with archiving on: is memory level, and are the books still exact?"""

import argparse
import contextlib
import gzip
import json
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gateway.names import tag_of
from tests.bench.speed.load import Work, running, wrk
from tests.support.provider import completion, usage
from tests.support.servers import Farebox, RedisServer, eventually, free_port, nanos

INPUTS, OUTPUTS = 12, 20
# At $1 and $2 a million tokens.
CALL_NANOS = INPUTS * 1_000 + OUTPUTS * 2_000
AGENTS, CALLS_PER_TASK, MEASURED_TASKS = 20, 100, 500
LOAD = Work("Small calls", 64)
TURNS_MIN = 9
# The peak of the last third of the run against that of the middle third.
GROWTH_MAX = 1.15


def start_provider(stack, folder):
    """nginx, whose own count of requests is the bill. Returns its URL."""
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; keepalive_requests 100000000; default_type application/json;
            {" ".join(f"{kind}_temp_path {folder};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port};
                location /v1/ {{ return 200 '{json.dumps(completion(usage=usage(INPUTS, OUTPUTS)))}'; }}
                location /count {{ stub_status; }}
            }}
        }}""")
    command = [shutil.which("nginx") or "/usr/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
    stack.enter_context(running(command, port, folder / "nginx.log"))
    return f"http://127.0.0.1:{port}"


class Run:
    def __init__(self, stack, folder, calls):
        self.folder, self.calls, self.tasks, self.looks = folder, calls, 0, 0
        self.provider = start_provider(stack, folder)
        self.redis = RedisServer(folder / "redis")
        stack.callback(self.redis.kill)
        config = f"""
            redis_url = "{self.redis.url}"
            archive_dir = "{folder / "archive"}"
            journal_keep_entries = {min(100_000, calls // 5)}
            closed_keep_days = 0
            providers.sim = {{kind = "compatible", base_url = "{self.provider}/v1"}}
            prices."sim/m" = {{input = "1", output = "2", max_output_tokens = 4096}}
            models.plain.routes = ["sim/m"]
        """
        self.farebox = stack.enter_context(contextlib.closing(Farebox(folder / "farebox", config)))
        self.pool = stack.enter_context(ThreadPoolExecutor(8))

    def billed_calls(self):
        self.looks += 1
        return (
            int(self.farebox.http.get(f"{self.provider}/count").text.splitlines()[2].split()[2]) - self.looks
        )

    def start_task(self, key, name):
        answer = key.chat(headers={"X-Farebox-Task": name, "X-Farebox-Task-Budget": "1"})
        assert answer.status_code == 200, answer.text

    def whole_task(self, key, name):
        self.start_task(key, name)
        key.post("/api/outcomes", account=f"{key.path}/{name}", outcome="done")

    def load(self):
        """Returns samples of the calls so far, Redis's memory and the gateway's."""
        admin, samples = self.farebox.admin, [(0, 0, 0)]
        admin.post("/api/accounts", path="acme", caps={"credits": "1000000", "credits/day": "1000000"})
        keys = [admin.open(f"acme/team{n % 4}/agent{n}", caps={"credits": "100000"}) for n in range(AGENTS)]
        url, status = (
            f"{self.farebox.url}/v1/chat/completions",
            Path(f"/proc/{self.farebox.process.pid}/status"),
        )
        while (done := samples[-1][0]) < self.calls or len(samples) <= TURNS_MIN:
            numbers, self.tasks = range(self.tasks, done // CALLS_PER_TASK), done // CALLS_PER_TASK
            tasks = self.pool.map(lambda n: self.whole_task(keys[n % AGENTS], f"task-{n}"), numbers)
            wrk(self.folder, url, [key.secret for key in keys], LOAD, 2)
            list(tasks)
            resident = int(re.search(r"VmRSS:\s+(\d+)", status.read_text())[1]) * 1024
            samples.append((self.billed_calls(), self.redis.client.info("memory")["used_memory"], resident))
        eventually(lambda: admin.account("acme")["held"]["calls"] == 0)
        return samples

    def bytes_in(self, root, is_wanted):
        client, prefix = self.redis.client, f"farebox:{{{tag_of(root)}}}:"
        keys = [key for key in client.scan_iter(f"{prefix}*") if is_wanted(key.decode().removeprefix(prefix))]
        return sum(client.memory_usage(key, samples=0) or 0 for key in keys)

    def print_sizes(self):
        history = ("journal", "ended")
        entries = self.redis.client.hlen(f"farebox:{{{tag_of('acme')}}}:journal")
        print(
            f"Redis per unarchived call: {self.bytes_in('acme', history.__contains__) / entries:,.0f} bytes"
        )
        key = self.farebox.admin.open("sized/team/agent")
        list(self.pool.map(lambda n: self.start_task(key, f"task-{n}"), range(MEASURED_TASKS)))
        each = self.bytes_in("sized", lambda name: name not in history) / MEASURED_TASKS
        print(f"Redis per account, with one day's spend on one model: {each:,.0f} bytes")
        size = lines = 0
        for file in (self.folder / "archive").glob("acme/*"):
            with gzip.open(file) as archived:
                size, lines = size + file.stat().st_size, lines + sum(1 for _ in archived)
        print(f"Archive: {lines:,} lines, {size / max(lines, 1):,.0f} bytes each")

    def are_books_exact(self):
        admin, billed = self.farebox.admin, self.billed_calls()
        audit = admin.get("/api/audit")
        spent = [
            sum(nanos(row["credits"]) for row in admin.get("/api/reports/spend", under="acme", by=by)["data"])
            for by in ("day", "account")
        ]
        tasks = admin.get("/api/reports/tasks", under="acme", by="kind")["data"]
        done, cost = sum(row["done"] for row in tasks), sum(nanos(row["cost"]) for row in tasks)
        print(f"Audit: {audit}")
        print(f"Provider's bill: {billed * CALL_NANOS:,} nanos")
        print(f"Spend report: {spent[0]:,} by day, {spent[1]:,} by account")
        print(f"Tasks done: {self.tasks:,}; reported {done:,}, costing {cost:,} nanos")
        is_billed = spent == [billed * CALL_NANOS] * 2
        return audit["ok"] and is_billed and (done, cost) == (self.tasks, self.tasks * CALL_NANOS)


def is_level(samples):
    print("     calls  Redis MB  gateway MB")
    for calls, stored, resident in samples[: 0 : -max(1, len(samples) // 12)][::-1]:
        print(f"{calls:>10,}  {stored / 1e6:8.1f}  {resident / 1e6:10.1f}")
    third, growths = samples[-1][0] / 3, []
    for name, column in (("Redis", 1), ("Gateway", 2)):
        middle, last = (
            max(sample[column] for sample in samples if part * third < sample[0] <= (part + 1) * third + 1)
            for part in (1, 2)
        )
        growths.append(last / middle)
        print(
            f"{name}: the last third peaks at {last / middle:.2f}× the middle third (at most {GROWTH_MAX}×)"
        )
    return max(growths) <= GROWTH_MAX


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="under 100,000 or so, noise decides")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        run = Run(stack, Path(folder), parser.parse_args().calls)
        passed = [is_level(run.load()), run.are_books_exact()]
        run.print_sizes()
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
