"""Generated suites must get plain pytest's verdicts and exit code under `--accel`.

A seed gives a pool, flags, and a suite of 2 to 6 tests with one to three features. It runs under
plain pytest, which does not load accelrun, and under `--accel` without history and then with it.

Three differences are allowed, each only in a test that was generated to be one, and only where
accelrun's summary names it: a flaky test stays red; a fault is charged to the test that caused it;
a test that only lacked memory which earlier tests kept passes.

What no runner can know without running everything on the whole pool in one process is not drawn:

- a test that passes on one device, or beside fewer earlier tests, yet fails or skips at run time
  under plain pytest. So a polluter comes before its victim only within a `--dist` group, or with
  one worker that keeps one shape;
- a skip for want of another test's set-up;
- tests after an unconditional `pytest.exit`, or after a crash of plain pytest. There only what
  plain pytest reported is compared, and redness, and the crashing test must be failed.

As under xdist, the teardown error of a class, module or session fixture lands on whichever test ran
last in each worker. It must be shown and the exit code agree; those tests are compared by their
call. After a sticky fault that goes unnoticed, the victims must pass, the run must be red, and the
culprit must be named. A process that ends badly after its last test must give exit 1.

One suite in five, or with `--hosts` each, meets a troubled host: hangs, stopped processes, bad and
lost cards, outsiders, other jobs and MIG. The referee has the same host, idle and healthy, and its
hanging tests fail at once. Every run must end by itself, leave no process or temporary file, keep
off what another job holds, and withdraw no healthy card. It must withdraw a bad card that a sound
test met, or name it if that was only ahead of another test's retry. A card that gives wrong results
to just one test may stay, but that test must pass. A hang must fail as a timeout with its stack.
One more difference is allowed there: a test that needs a withdrawn card fails and says so.

Tests need no more devices than the trouble leaves. A bad card is not drawn beside tests that are
flaky or depend on their order, whose failure on it nobody could tell from the card's, and no card
is taken from a suite that uses its first one at import.

One suite in four has something that one plain pytest cannot judge. A gang's referee is a plain
pytest for each rank, with torchrun's variables, and a command's is bash; both have the whole pool.
Where a test's declared retries are enough, it passes at once under the referee, and the summary
must name it. Each retry must have a process of its own. A quarantined test that the referee fails
must be an xfail that says why. `--accel-retries` is not drawn beside tests that are flaky, depend
on their order or hang, nor a gang beside a suite that uses a card at import. `--accel-ranks` is
drawn only with tests that need no particular size and keep no state.
"""
