//! How attempts and exits are judged.

use accelrun_core::faults::Extra;
use accelrun_core::scheduling::classify::*;
use accelrun_core::scheduling::{Activity, Ending, Outcome, Signature, Signs, WorkerState};

fn judged(
    reported: Reported,
    change: impl FnOnce(&mut Observed<'static>),
) -> (Ending, Option<Overruled<'static>>) {
    let mut seen = Observed {
        reported,
        absent: false,
        failures: usize::from(reported == Reported::Failed),
        has_skips: reported == Reported::Skipped,
        signs: Signs::default(),
        signature: Signature::default(),
        context_was_healthy: false,
        context_is_broken: false,
        forbidden: None,
        forbidden_at_start: None,
        is_probe: false,
    };
    change(&mut seen);
    attempt(&seen)
}

fn signs(message: &str, output: &str) -> Signs {
    SignReader::new(&Extra::default()).read(&[message.to_owned()], output)
}

#[test]
fn whatever_more_devices_might_turn_into_a_pass_counts_as_a_skip() {
    for ((ending, _), has_run) in [
        (judged(Reported::Skipped, |_| ()), false),
        (judged(Reported::Xfailed, |_| ()), true),
        (judged(Reported::Passed, |s| s.has_skips = true), true),
    ] {
        assert_eq!(
            (ending.outcome, ending.has_run),
            (Outcome::Skipped, has_run)
        );
    }
    assert_eq!(
        judged(Reported::Passed, |_| ()),
        (Ending::of(Outcome::Passed), None)
    );
    assert_eq!(
        judged(Reported::Failed, |s| s.absent = true).0.outcome,
        Outcome::Absent
    );
}

#[test]
fn a_poisoned_context_is_the_tests_own_fault_only_if_it_was_healthy_before() {
    for healthy in [true, false] {
        let (ending, _) = judged(Reported::Failed, |s| {
            (s.signs.poisoned, s.context_was_healthy) = (true, healthy)
        });
        assert_eq!(
            (ending.signs.poisoned, ending.replace_worker),
            (!healthy, true)
        );
    }
}

#[test]
fn a_test_that_breaks_its_context_fails_although_it_passed() {
    let (ending, overruled) = judged(Reported::Passed, |s| s.context_is_broken = true);
    assert_eq!((ending.outcome, ending.failures), (Outcome::Failed, 1));
    assert_eq!(overruled, Some(Overruled::BrokeContext));
}

#[test]
fn a_forbidden_line_fails_a_pass_and_costs_the_worker_unless_every_worker_writes_it() {
    let own = judged(Reported::Passed, |s| s.forbidden = Some("via TCP"));
    let inherited = judged(Reported::Passed, |s| s.forbidden_at_start = Some("via TCP"));
    for (judged, replace_worker) in [(own, true), (inherited, false)] {
        let expected = Ending {
            replace_worker,
            ..Ending::of(Outcome::Forbidden)
        };
        assert_eq!(judged, (expected, Some(Overruled::Forbidden("via TCP"))));
    }
    let (skipped, _) = judged(Reported::Skipped, |s| {
        s.forbidden_at_start = Some("via TCP")
    });
    assert_eq!(skipped.outcome, Outcome::Skipped);
}

#[test]
fn a_probe_adds_nothing_to_the_count_of_failures() {
    assert_eq!(
        judged(Reported::Failed, |s| s.is_probe = true).0.failures,
        0
    );
    let crash = |is_probe| crash(Signs::default(), Signature::default(), false, is_probe);
    assert_eq!(
        [true, false].map(|is_probe| crash(is_probe).failures),
        [0, 1]
    );
}

#[test]
fn a_shortage_of_device_memory_is_known_by_its_subject() {
    for message in [
        "builtins.RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "builtins.RuntimeError: ncclUnhandledCudaError: Cuda failure 2 'out of memory'",
        "builtins.RuntimeError: Failed to CUDA calloc 10485760 bytes",
        "builtins.RuntimeError: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "builtins.RuntimeError: cuFFT error: CUFFT_ALLOC_FAILED",
        "jax.errors.JaxRuntimeError: INTERNAL: cuSolver allocation failed",
        "jax.errors.JaxRuntimeError: FAILED_PRECONDITION: DNN library initialization failed",
        "builtins.ValueError: Free memory on device (7.2/16.0 GiB) on startup is less than desired",
        "builtins.RuntimeError: Triton Error [CUDA]: out of memory",
        "Insufficient cuda:0 memory",
        "needs 9 GiB of free GPU memory",
    ] {
        assert!(signs(message, "").memory, "{message}");
    }
    assert!(signs("", "Traceback\nlib.OutOfMemoryError: CUDA out of memory").memory);
    for (message, output) in [
        (
            "builtins.ConnectionError: StatusCode.RESOURCE_EXHAUSTED: quota exceeded",
            "",
        ),
        ("builtins.MemoryError: ", ""),
        ("builtins.ValueError: the cache ran out of memory", ""),
        ("builtins.OSError: [Errno 28] No space left on device", ""),
        (
            "builtins.RuntimeError: CUDA kernel failed: an illegal memory access was encountered",
            "",
        ),
        (
            "builtins.AssertionError: assert 1 == 2",
            "free GPU memory: 71 GiB\nit failed",
        ),
    ] {
        assert!(!signs(message, output).memory, "{message}");
    }
}

#[test]
fn a_device_count_or_a_refused_fork_is_known_by_its_words() {
    for (message, expected) in [
        ("CUDA error: invalid device ordinal", true),
        (
            "Number of devices 1 must be >= the product of mesh_shape (2, 2)",
            true,
        ),
        (
            "compiling computation that requires 2 logical devices",
            true,
        ),
        ("assert 1 >= 2\n +  where 1 = device_count()", true),
        ("division by zero", false),
        ("Expected all tensors to be on the same device", false),
    ] {
        assert_eq!(signs(message, "").names_devices, expected, "{message}");
    }
    let refusal = "RuntimeError: Cannot re-initialize CUDA in forked subprocess";
    assert!(signs(refusal, "").refused_fork && signs("assert 1 == 0", refusal).refused_fork);
    assert!(!signs("assert 1 == 0", "forking 4 children").refused_fork);
}

#[test]
fn an_exit_means_what_the_workers_state_and_its_status_say() {
    let stopping = |during| WorkerState::Stopping { during };
    let collecting = |ready| WorkerState::Collecting {
        sees: vec![0],
        ready,
    };
    for (state, [session_ended_well, exited_with_zero, was_killed_by_run], expected) in [
        (
            WorkerState::Starting,
            [true, true, false],
            Exit::BeforeReady,
        ),
        (collecting(false), [false; 3], Exit::BeforeReady),
        (collecting(true), [false; 3], Exit::Badly),
        (WorkerState::Retiring, [false, true, false], Exit::Badly),
        (WorkerState::Retiring, [true, false, false], Exit::Badly),
        (WorkerState::Retiring, [true, false, true], Exit::Overdue),
        (WorkerState::Retiring, [true, true, false], Exit::Orderly),
        (
            stopping(Activity::Start),
            [false; 3],
            Exit::Stopped { was_ready: false },
        ),
        (
            stopping(Activity::Test),
            [false; 3],
            Exit::Stopped { was_ready: true },
        ),
    ] {
        let departure = Departure {
            session_ended_well,
            exited_with_zero,
            was_killed_by_run,
        };
        assert_eq!(exit(&state, departure), expected, "{state:?} {departure:?}");
    }
}

#[test]
fn a_hardware_error_is_known_by_its_words_and_a_table_of_counters_is_none() {
    let is_hardware = |output: &str| {
        SignReader::new(&Default::default())
            .read(&[], output)
            .hardware
    };
    assert!(is_hardware(
        "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    ));
    assert!(is_hardware(
        "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
    ));
    assert!(!is_hardware(
        "Volatile Uncorr. ECC |\n    ECC Errors\n        DRAM Uncorrectable : 0"
    ));
    assert!(!is_hardware(
        "CUDA error: an illegal memory access was encountered"
    ));
}
