"""The mixed suite: 53 sleeping tests, shuffled, that need 1, 2, 4 or all of 4 devices, whole."""

import random

TESTS = 53


def source(marked=True, sleeps=True):
    """Without markers, a test skips when devices are short, as most real suites do."""
    tests = [(1, (0.1, 0.2, 0.4, 0.5, 0.8)[index % 5]) for index in range(40)]
    tests += [(2, 0.5)] * 8 + [(4, 0.5)] * 3 + [("all", 0.25)] * 2
    random.Random(53).shuffle(tests)
    lines = ["import fakegpu", "import pytest", "fakegpu.note('process')"]
    for index, (devices, seconds) in enumerate(tests):
        count = 4 if devices == "all" else devices
        if marked:
            lines.append(f"@pytest.mark.accel(devices={devices!r})")
        lines += [
            f"def test_{index:02}_on_{devices}():",
            f"    if fakegpu.count() < {count}: pytest.skip('needs {count} devices')",
            f"    fakegpu.work({seconds if sleeps else 0})",
        ]
    return "\n".join(lines) + "\n"
