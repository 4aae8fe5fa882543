"""Generated suites must get plain pytest's verdicts and exit code under `--accel`, at a low cost.

A seed gives a pool, flags, and a suite of 2 to 200 tests with one to three features. It runs under
plain pytest, which does not load accelrun, and then under `--accel`, with the default number of
devices or with 1. Two suites in five run once more, with history.

What is expected never depends on accelrun's answer. It comes from plain pytest on the whole healthy
pool, from the suite's model, and from what the tests record: each execution, its process, its
devices and its coin. A verdict may differ only under one of the manual's nine exceptions, and only
if those records show that its condition arose. Once a run is red, a test that failed for its order
or on fewer devices may be red too, since only the first failure is rechecked.

A green suite with no order dependence or fault must run each test once under the default. Real
failures may cost 25 more executions in all, and no test may have over ten attempts of its own.

Some suites meet a troubled host, and with `--hosts` each does: hangs, stopped processes, bad and
lost cards, outsiders, other jobs and MIG. Under plain pytest their hanging tests fail at once.
Every run must end by itself, leave no process or temporary file, keep off what another job holds,
and withdraw no healthy card. A hang must fail as a timeout with its stack.

Some have what one plain pytest cannot judge. A gang's referee is a plain pytest for each rank, with
torchrun's variables, and a command's is bash. A test whose declared retries are enough passes at
once under the referee, and each retry must have a process of its own.

As under xdist, the teardown error of a shared fixture lands on whichever test ran last in each
worker, so it need only be shown. After a crash or `pytest.exit`, any red exit code will do.

Any two features can meet, except where one would hide the other from plain pytest (two sticky
faults, two early ends), where no host has both (MIG and a lost card, unlike cards and NVML), and
under `--accel-ranks`, whose tests need no particular size and keep no state.
"""
