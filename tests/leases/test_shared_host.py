"""What else is on a host: other users, containers, outsiders, a terminal, and bad luck."""

import os
import pty
import select
import sys

import pytest
from lab import ACCELRUN, REPOSITORY, require, state, wait_for

#: It can read and search everywhere, since the interpreter may be in root's home, but not write.
OTHER_USER = (
    *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)
SHOW = ("--", "printenv", "CUDA_VISIBLE_DEVICES")


@pytest.mark.slow
def test_a_short_stress_run(lab):
    stress = REPOSITORY / "tests" / "campaigns" / "stress.py"
    lab.run(sys.executable, stress, "--leases=300", "--processes=16").expect(0, "overlaps: 0")


@pytest.mark.parametrize("apart", [False, True], ids=["together", "two users in two namespaces"])
def test_two_runs_and_a_stream_of_commands_never_collide(lab, apart):
    lab.env["ACCELRUN_RIG"] = "nvidia:4"
    one = other = ()
    if apart:
        require(os.geteuid() == 0, "root, to be two users")
        one = (*lab.unshare("--pid", "--mount", "--fork", "--mount-proc", "--kill-child"),)
        other = (*one, *OTHER_USER)
        open(lab.env["FAKEGPU_JOURNAL"], "w").close()
        os.chmod(lab.env["FAKEGPU_JOURNAL"], 0o666)
        (lab.home / "tmp").chmod(0o1777)
    lab.module("""
        needs = [pytest.param(n, marks=pytest.mark.accel(devices=n)) for n in [1, 1, 1, 2, 1, 4]]
        @pytest.mark.parametrize("again", range(4))
        @pytest.mark.parametrize("n", needs)
        def test_a(n, again): assert len(fakegpu.work(0.1)) == n
    """)
    lab.status()
    run = ("pytest", "--accel", "-p", "no:cacheprovider")
    work = "accelrun exec --devices $n -- python -c 'import fakegpu; fakegpu.work(0.1)'"
    stream = ("sh", "-ec", f"for n in 1 2 1 4 1 2 1 1; do {work}; done")
    jobs = [lab.start(*who, *what) for who in (one, other) for what in (run, stream)]
    for job in jobs:
        job.wait().expect(0)
    assert len(lab.journal()) == 2 * (24 + 8) and lab.collisions() == []


def use(lab, *mib):
    """What the driver reports as used on each card."""
    lab.write("../used.new", "".join(f"{amount}\n" for amount in mib)).rename(lab.home / "used")


@pytest.fixture
def two_cards(lab):
    lab.host("dev/nvidiactl", "dev/nvidia0", "dev/nvidia1")
    lab.tool(
        "nvidia-smi",
        f"""
        case "$*" in *query-gpu*) ;; *) exit 2;; esac
        fields=${{1#--query-gpu=}}; n=0
        for used in $(cat {lab.home}/used); do
            echo "$fields" | sed "s/index/$n/; s/uuid/GPU-0000000$n-0000-0000-0000-000000000000/
                s/name/Card/; s/pci.bus_id/00000000:0$n:00.0/; s/memory.total/16384/
                s/memory.used/$used/; s/compute_cap/9.0/; s/compute_mode/Default/
                s/mig.mode.current/Disabled/; s/,/, /g"
            n=$((n + 1))
        done
    """,
    )


@pytest.mark.usefixtures("two_cards")
def test_an_outsiders_card_is_avoided_and_a_desktop_blocks_nobody(lab):
    use(lab, 9000, 600)
    lab.accelrun("exec", "--wait", "0", *SHOW).expect(0, "1")
    lab.accelrun("exec", "--devices", "2", "--memory", "4G", "--wait", "0", *SHOW).expect(0, "0,1")
    refused = lab.accelrun("exec", "--devices", "2", "--memory", "8G", "--wait", "0.3", *SHOW)
    refused.expect(124, "9000 MiB in use outside accelrun")


@pytest.mark.usefixtures("two_cards")
def test_memory_that_lingers_after_a_kill_is_waited_for_with_a_deadline(lab):
    use(lab, 0, 0)
    holder, command = lab.holding("--devices", "2")
    use(lab, 15000, 0)
    os.kill(command, 9)
    holder.wait().expect(137)
    lab.module("@pytest.mark.accel(devices=2)\ndef test_a(): pass")
    hasty = {"ACCELRUN_BUSY_TIMEOUT": "0.5s"}
    lab.accelrun("exec", "--devices", "2", *SHOW, env=hasty).expect(124, "gave up")
    lab.accel(env=hasty).expect(2, "gave up", "15000 MiB")
    waiter = lab.start(ACCELRUN, "exec", "--devices", "2", *SHOW)
    wait_for(lambda: "in use outside" in waiter.err)
    use(lab, 0, 0)
    waiter.wait().expect(0, "0,1")


def test_an_interactive_command_keeps_its_terminal(lab):
    script = lab.write(
        "ask.py",
        """
        import signal, fakegpu
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        fakegpu.note("started")
        signal.sigwait([signal.SIGINT])
        print("interrupted")
        print(input().upper(), "and", len(signal.sigpending()), "more signals")
        raise SystemExit(7)
    """,
    )
    ours, theirs = pty.openpty()
    shell = f"exec setsid --ctty --wait bash --norc -i <>{os.ttyname(theirs)} >&0 2>&0"
    job = lab.start("sh", "-c", shell, env={"PS1": "prompt> "})
    screen = bytearray()

    def shows(words):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return words.encode() in screen

    try:
        os.write(ours, f"accelrun exec -- python {script}\n".encode())
        command = wait_for(lambda: lab.journal("started"))[0]["pid"]
        os.write(ours, b"\x03")
        wait_for(lambda: shows("interrupted"))
        os.write(ours, b"\x1a")
        wait_for(lambda: shows("Stopped") and state(command) == "T")
        os.write(ours, b"fg; echo status $?\n")
        wait_for(lambda: state(command) != "T")
        os.write(ours, b"typed\n")
        wait_for(lambda: shows("TYPED and 0 more signals") and shows("status 7"))
    finally:
        os.close(ours)
        os.close(theirs)
        job.wait()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_commands_and_flags(lab, shell):
    lab.accelrun("completions", shell).expect(0, "exec", "memory", "watch")
