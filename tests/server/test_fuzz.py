import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.messages import user, work

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_answer_off_the_schema(server, store, tmp_path):
    session = store.session("invoices")  # the session in the document's examples
    session.log_many([user("Read the parts."), *work(20)])
    session.pin("Never delete the files.")
    session.note("question", "Why?")
    store.compact(force=True)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", CHECKS]
    command += ["--header", f"Authorization: Bearer {server.token('operator')}", "--max-examples", "25", "--seed", "1"]
    command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all", "--request-timeout", "60"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
