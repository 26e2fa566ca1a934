"""Summaries that lead with test results, from pytest, unittest, go test and cargo test output."""

import re
from collections.abc import Iterator

from memstore import Claim, Draft, Event, SummaryJob

_VERDICT = re.compile(
    r"^(?:--- )?(?P<a>FAIL|ERROR|PASS)(?:ED)?:? (?P<first>\S+::\S+|[Tt]est\S*)"
    r"|^(?:test )?(?P<second>\S+::\S+|test\w+)(?: \(\S+\))?(?: \.\.\.)? (?P<b>FAIL|ERROR|PASS|ok)",
    re.MULTILINE,
)
_TOTALS = re.compile(
    r"^=* ?((?:\d+ [a-z]+, )*\d+ (?:passed|failed|errors?)(?:, \d+ [a-z]+)*) in [\d.]+s"
    r"|^test result: \w+\. (\d+ passed; \d+ failed)|^(OK|FAILED \(\w+=\d+[^)\n]*\))$",
    re.MULTILINE,
)
_MOST_TESTS = 2000
_SHOWN = 12


class RunOutcomes:
    name = "run-outcomes"

    def summarize(self, job: SummaryJob) -> Draft | None:
        claims = [claim for event in job.events for claim in _read(event)]
        claims += [claim for summary in job.summaries for claim in summary.claims]
        totals = [claim for claim in claims if claim.kind == "totals"][-1:]
        tests: dict[str, Claim] = {}
        for claim in claims:
            if claim.kind != "totals":
                earlier = tests.get(claim.text)
                is_fixed = claim.kind == "passing" and earlier is not None and earlier.kind != "passing"
                tests[claim.text] = Claim("fixed", claim.text, claim.refs) if is_fixed else claim
        if not totals and not tests:
            return None
        lines = [f"Last test run: {claim.text} ({claim.refs[0]})" for claim in totals]
        for kind, title in (("failing", "Last seen failing"), ("fixed", "Fixed")):
            if names := [f"{claim.text} ({claim.refs[0]})" for claim in tests.values() if claim.kind == kind]:
                more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
                lines.append(f"{title}: {', '.join(names[-_SHOWN:])}{more}")
        # Passes are kept as claims too, since one may close a failure in an earlier chunk.
        kept = sorted(tests.values(), key=lambda claim: claim.kind == "passing")[:_MOST_TESTS]
        return Draft("\n".join([*lines, job.extractive]), (*totals, *kept))


def _read(event: Event) -> Iterator[Claim]:
    if event.role in ("tool", "observation"):
        for match in _VERDICT.finditer(event.text):
            kind = "passing" if (match["a"] or match["b"]) in ("PASS", "ok") else "failing"
            yield Claim(kind, match["first"] or match["second"], (event.ref,))
        for match in _TOTALS.finditer(event.text):
            yield Claim("totals", match[1] or match[2] or match[3], (event.ref,))
