"""The demo's story. It is made up: an agent spends three days moving a shop's invoices to a new database."""

import json
import random
from datetime import UTC, datetime, timedelta

from memstore.session import Session

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
_REGIONS = ("alpine", "baltic", "coastal", "delta", "eastern", "fjord")


class Story:
    """Plays the story into a session. `now` is the story's clock."""

    def __init__(self, budget: int | None = None) -> None:
        self._budget = budget  # if given, the agent fetches a context before each call, which records folds
        self.now = START
        self._random = random.Random(1)
        self._calls = 0

    def play(self, session: Session) -> None:
        self._session = session
        for day, work in enumerate((self._design, self._backfill, self._switch_over)):
            self.now = START + timedelta(days=day)
            work()

    def _design(self) -> None:
        self._say("system", "You are a careful software engineer. Work through the shell, and report briefly.")
        self._say("user", "Move the shop's invoices from CSV files to PostgreSQL. Never delete the old CSV files.")
        for name in ("reader", "totals", "export", "refunds"):
            body = (f"def {name}_step_{n}(row):\n    return float(row['amount']) * RATES[{n}]\n" for n in range(25))
            self._run(f"cat billing/{name}.py", "\n".join(body))
        failure = self._tests(failing="test_totals_match - AssertionError: 1049.9999999 != 1050.0")
        self._say("assistant", "The root cause is that billing/totals.py adds amounts as floats, so cents drift.")
        self._session.decide("Store money as integer cents.", "floats drift by a cent over 10,000 rows", refs=[failure])
        self._run("sed -i 's/float(/cents(/' billing/totals.py", "")
        self._tests()
        self._run(
            "cat > migrations/001_invoices.sql <<'SQL'\ncreate table invoices (id bigint, cents bigint);\nSQL", ""
        )
        self._load(2021)
        self._say(
            "assistant", "I added the invoices table and loaded 2021. Totals now match the CSV files to the cent."
        )

    def _backfill(self) -> None:
        self._say("user", "Backfill 2022 to 2025 today. Keep each batch under 5,000 rows, as the shop is live.")
        self._load(2022)
        refused = self._run("python backfill.py --workers 32", "psycopg.OperationalError: too many clients already")
        self._session.note(
            "dead_end", "Running 32 backfill workers.", "the server allows 20 connections", refs=[refused]
        )
        self._run("sed -i 's/WORKERS = 32/WORKERS = 4/' backfill.py", "")
        for year in (2023, 2024, 2025):
            self._load(year)
        self._say("assistant", "The backfill is complete with four workers, and every month's total matches.")

    def _switch_over(self) -> None:
        self._say("user", "Switch the monthly export to the database, and check it against the old reports.")
        self._run("sed -i 's/read_csv/read_invoices/' billing/export.py", "")
        self._tests(failing="test_export_refunds - KeyError: 'refund_cents'")
        self._run("sed -i 's/refund_amount/refund_cents/' billing/refunds.py", "")
        self._tests()
        for region in _REGIONS:
            self._run(f"python compare.py --region {region}", self._report("compared", 2025, region))
        self._say("assistant", "I updated the export to read from the database. All six regions match the old reports.")
        self._say("user", "Good. How should the new credit notes table store its amounts?")

    def _load(self, year: int) -> None:
        for region in _REGIONS:
            self._run(f"python backfill.py --year {year} --region {region}", self._report("loaded", year, region))

    def _report(self, verb: str, year: int, region: str) -> str:
        sizes = [self._random.randint(900, 4900) for _ in range(52)]
        return "\n".join(
            f"{verb} {region} {year} week {n}: {rows} rows, {rows * 1837} cents" for n, rows in enumerate(sizes, 1)
        )

    def _tests(self, failing: str = "") -> str:
        lines = [f"tests/test_billing.py::test_case_{n} PASSED" for n in range(30)]
        ending = (
            f"FAILED tests/test_billing.py::{failing}\n1 failed, 30 passed in 2.1s" if failing else "31 passed in 2.0s"
        )
        return self._run("pytest -v", "\n".join([*lines, ending]))

    def _run(self, command: str, output: str) -> str:
        if self._budget:
            self._session.context(self._budget)
        self._calls += 1
        function = {"name": "shell", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{self._calls}", "type": "function", "function": function}
        self._log({"role": "assistant", "content": None, "tool_calls": [call]})
        return self._log({"role": "tool", "tool_call_id": call["id"], "content": output})

    def _say(self, role: str, text: str) -> None:
        self._log({"role": role, "content": text})

    def _log(self, message: object) -> str:
        self.now += timedelta(minutes=self._random.randint(2, 9))
        return self._session.log(message)
