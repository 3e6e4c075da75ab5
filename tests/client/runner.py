"""A participant in a process of its own: `runner.py FILE` writes to FILE, and prints how it ended."""

import os
import sys

from pydantic import BaseModel

from gateway.client import Farebox, Participant


class Notes(BaseModel):
    count: int = 0


class Line(BaseModel):
    text: str
    credits: str = "0.000001"


participant = Participant(goal="Write.", model="sim/m", state=Notes(), options={"max_tokens": 200})
client = Farebox()


@participant.action("write", Line, idempotent="IDEMPOTENT" in os.environ)
def write(line, key):
    with client.hold(credits=line.credits), open(sys.argv[1], "a") as file:
        print(line.text, key, file=file)
    if os.environ.get("DIE_AFTER") == line.text:
        os._exit(9)
    return "written"


run = client.run(participant)
print(run.status, run.state.count, run.handoff.id if run.handoff else "")
