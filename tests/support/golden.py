import os


def assert_matches(path, text):
    """Compare with a file. UPDATE_GOLDEN=1 rewrites the file, so that a change of policy is a diff to read."""
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text, encoding="utf-8", newline="\n")
    assert text == path.read_text(encoding="utf-8")
