//! How attempts and exits are judged.

use accelrun_core::faults::Extra;
use accelrun_core::scheduling::classify::*;
use accelrun_core::scheduling::{Activity, AttemptEnd, AttemptOutcome, Signs, WorkerState};

fn judged(
    reported: Reported,
    change: impl FnOnce(&mut Observed<'static>),
) -> (AttemptEnd, Option<Overruled<'static>>) {
    let mut seen = Observed {
        reported,
        absent: false,
        failures: usize::from(reported == Reported::Failed),
        has_skips: reported == Reported::Skipped,
        signs: Signs::default(),
        failure: None,
        context_was_healthy: false,
        context_is_broken: false,
        forbidden: None,
        forbidden_at_start: None,
        ranks_differ: None,
    };
    change(&mut seen);
    let (ending, _, overruled) = attempt(&seen);
    (ending, overruled)
}

fn read(texts: Texts) -> Signs {
    SignReader::new(&Extra::default()).read(texts)
}

fn signs(error: &str) -> Signs {
    read(Texts {
        errors: &[error.to_owned()],
        ..Texts::default()
    })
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
            (AttemptOutcome::Skipped, has_run)
        );
    }
    assert_eq!(
        judged(Reported::Passed, |_| ()),
        (AttemptEnd::of(AttemptOutcome::Passed), None)
    );
    assert_eq!(
        judged(Reported::Failed, |s| s.absent = true).0.outcome,
        AttemptOutcome::Absent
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
    assert_eq!(
        (ending.outcome, ending.failures),
        (AttemptOutcome::Failed, 1)
    );
    assert_eq!(overruled, Some(Overruled::BrokeContext));
}

#[test]
fn a_forbidden_line_fails_a_pass_and_costs_the_worker_unless_every_worker_writes_it() {
    let own = judged(Reported::Passed, |s| s.forbidden = Some("via TCP"));
    let inherited = judged(Reported::Passed, |s| s.forbidden_at_start = Some("via TCP"));
    for (judged, replace_worker) in [(own, true), (inherited, false)] {
        let expected = AttemptEnd {
            replace_worker,
            ..AttemptEnd::of(AttemptOutcome::NoRetry)
        };
        assert_eq!(judged, (expected, Some(Overruled::Forbidden("via TCP"))));
    }
    let (skipped, _) = judged(Reported::Skipped, |s| {
        s.forbidden_at_start = Some("via TCP")
    });
    assert_eq!(skipped.outcome, AttemptOutcome::Skipped);
}

#[test]
fn each_known_sign_is_found_in_an_exception_by_its_exact_words() {
    type Shows = fn(Signs) -> bool;
    let table: [(Shows, &[&str]); 5] = [
        (
            |it| it.device_memory,
            &[
                "torch.OutOfMemoryError: Tried to allocate 2.00 GiB",
                "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating",
                "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory",
                "builtins.RuntimeError: HIP out of memory. Tried to allocate 2.00 GiB",
                "torch.AcceleratorError: CUDA error: out of memory",
                "builtins.RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
                "builtins.RuntimeError: ncclUnhandledCudaError: Cuda failure 2 'out of memory'",
                "builtins.RuntimeError: Failed to CUDA calloc 10485760 bytes",
                "builtins.RuntimeError: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
                "builtins.RuntimeError: cuFFT error: CUFFT_ALLOC_FAILED",
                "jax.errors.JaxRuntimeError: INTERNAL: cuSolver allocation failed",
                "jax.errors.JaxRuntimeError: FAILED_PRECONDITION: DNN library initialization failed",
                "builtins.ValueError: Free memory on device (7.2/16.0 GiB) on startup is less than desired",
                "builtins.RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
                "builtins.RuntimeError: Triton Error [CUDA]: out of memory",
            ],
        ),
        (
            |it| it.host_resource,
            &[
                "builtins.OSError: [Errno 98] Address already in use",
                "torch.distributed.DistNetworkError: code: -98, name: EADDRINUSE",
                "builtins.OSError: [Errno 28] No space left on device: '/dev/shm/a'",
                "builtins.RuntimeError: unable to write to file </torch_1_2_0>: No space left on device (28)",
            ],
        ),
        (
            |it| it.ordinal,
            &[
                "torch.AcceleratorError: CUDA error: invalid device ordinal",
                "builtins.AssertionError: Invalid device id",
            ],
        ),
        (
            |it| it.poisoned,
            &[
                "torch.AcceleratorError: CUDA error: device-side assert triggered",
                "builtins.RuntimeError: HIP error: an illegal memory access was encountered",
                "jax.errors.JaxRuntimeError: INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS",
                "torch.AcceleratorError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
                "torch.AcceleratorError: CUDA error: operation not supported on global/shared address space",
                "torch.AcceleratorError: CUDA error: invalid program counter",
                "torch.AcceleratorError: CUDA error: tensor memory not completely freed",
                "torch.AcceleratorError: CUDA error: the MPS client has been terminated by the server",
                "torch.AcceleratorError: CUDA error: an async error has occured in external entity outside of CUDA",
                "jax.errors.JaxRuntimeError: INTERNAL: CUDA_ERROR_CONTAINED",
                "jax.errors.JaxRuntimeError: INTERNAL: CUDA_ERROR_INVALID_PC",
                "cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorHardwareStackError",
                "cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorLaunchTimeout",
                "cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorInvalidPc",
            ],
        ),
        (
            |it| it.hardware,
            &[
                "builtins.RuntimeError: CUDA error: uncorrectable ECC error encountered",
                "builtins.RuntimeError: GPU has fallen off the bus",
            ],
        ),
    ];
    for (shows, errors) in table {
        for error in errors {
            assert!(shows(signs(error)), "{error}");
        }
    }
}

#[test]
fn nothing_is_inferred_from_loose_words() {
    for error in [
        "builtins.ConnectionError: StatusCode.RESOURCE_EXHAUSTED: quota exceeded",
        "builtins.MemoryError: ",
        "builtins.ValueError: the cache ran out of memory",
        "builtins.OSError: [Errno 28] No space left on device",
        "builtins.AssertionError: CUDA shared memory reduction failed: 3 != 4",
        "builtins.AssertionError: GPU memory was not freed",
        "builtins.AssertionError: loss diverged (num_devices=1, seed=7)",
        "builtins.AssertionError: assert 1 >= 2\n +  where 1 = device_count()",
        "builtins.RuntimeError: CUDA error: invalid device function (cudaErrorInvalidDeviceFunction)",
        "builtins.AssertionError: Volatile Uncorr. ECC |\n DRAM Uncorrectable : 0",
    ] {
        assert_eq!(signs(error), Signs::default(), "{error}");
    }
}

#[test]
fn in_output_only_a_lack_of_memory_counts_and_only_on_a_crowded_device() {
    let output = "torch.OutOfMemoryError: CUDA out of memory.\nuncorrectable ECC error\nEADDRINUSE\ninvalid device ordinal";
    for is_crowded in [true, false] {
        let expected = Signs {
            device_memory: is_crowded,
            ..Signs::default()
        };
        assert_eq!(
            read(Texts {
                output,
                is_crowded,
                ..Texts::default()
            }),
            expected
        );
    }
}

#[test]
fn the_reason_of_a_skip_tells_of_memory_or_of_a_number_of_devices() {
    for (reason, expected) in [
        ("needs 9 GiB free", (true, None)),
        ("Insufficient cuda:0 memory", (true, None)),
        ("requires two GPUs", (false, Some(2))),
        ("no bfloat16", (false, None)),
    ] {
        let signs = read(Texts {
            skip_reasons: &[reason.to_owned()],
            ..Texts::default()
        });
        assert_eq!(
            (signs.device_memory, signs.wanted_devices),
            expected,
            "{reason}"
        );
    }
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
        let departure = ProcessEnd {
            session_ended_well,
            exited_with_zero,
            was_killed_by_run,
        };
        assert_eq!(exit(&state, departure), expected, "{state:?} {departure:?}");
    }
}
