import time


def eventually(condition, seconds=120):
    """Wait for background work. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the background work never finished"
        time.sleep(0.05)
    return value
