"""Import a folder such as ~/.claude/projects, and print the tokens that each day was billed for."""

import sys

import memstore

with memstore.open(".memstore", schedule=False) as store:
    report = store.import_file(sys.argv[1])
    print(f"{report.added} events added to {len(report.sessions)} sessions")
    for reason in report.skipped:
        print("skipped", reason)
    store.compact()
    query = "select ts::date as day, sum(input_tokens + output_tokens) as tokens from model_calls group by 1 order by 1"
    for row in store.sql(query).to_pylist():
        print(row["day"], row["tokens"])
