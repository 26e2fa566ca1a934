"""Starting the worker on the fake disk, and choosing faults for it."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.storage.faults.scenarios import SCENARIOS

HERE = Path(__file__).parent

# A kill at a step; the same with every unsynced byte and name lost, or with a random half of them; a full disk.
STEP_FAULTS = ("kill", "power", "torn", "full")


class Fault(NamedTuple):
    scenario: str
    kind: str
    at: float  # a step; seconds for a "timer"; a number of actions for "power after"


class Bench:
    def __init__(self, folder):
        library = folder / "disk.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", library, HERE / "disk.c", "-ldl"], check=True)
        self._worker = subprocess.Popen(
            [sys.executable, "-m", "tests.storage.faults.worker", folder.resolve()],
            cwd=HERE.parents[2],
            env=os.environ | {"LD_PRELOAD": str(library)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._clean = {}

    def close(self):
        self._worker.communicate()

    def run(self, fault, without=None):
        """The outcome, which has an "error" if a promise was broken."""
        print(json.dumps([*fault, without]), file=self._worker.stdin, flush=True)
        return json.loads(self._worker.stdout.readline())

    def ends(self, scenario):
        """How many steps a run with no fault has taken when each action returns."""
        if scenario not in self._clean:
            self._clean[scenario] = outcome = self.run(Fault(scenario, "none", 0))
            assert "error" not in outcome, outcome["error"]
        return self._clean[scenario]["ends"]

    def every_fault(self, scenario):
        return [Fault(scenario, kind, at) for kind in STEP_FAULTS for at in range(self.ends(scenario)[-1] + 1)]

    def sample(self, count, seed, scenarios=tuple(SCENARIOS)):
        """Distinct faults, one in five of them at a random moment."""
        chance = random.Random(seed)
        every = [fault for scenario in scenarios for fault in self.every_fault(scenario)]
        faults = chance.sample(every, min(len(every), count - count // 5))
        for scenario in chance.choices(scenarios, k=count - len(faults)):
            faults.append(Fault(scenario, "timer", chance.uniform(0.001, self._clean[scenario]["seconds"])))
        return faults
