//! The one table of device faults, known by what the frameworks raise and print.

use serde::Deserialize;

use crate::known_keys::only_known_keys;
use crate::pattern::Pattern;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// More room may cure it.
    OutOfMemory,
    /// Every later call in the process fails too.
    Poisoned,
}

/// Patterns on `module.Type: message`, for each exception in a chain.
const KNOWN: [(Fault, &str); 17] = [
    // PyTorch and CuPy, whose class has the same name; TensorFlow.
    (
        Fault::OutOfMemory,
        r"^[\w.]*\b(OutOfMemoryError|ResourceExhaustedError):",
    ),
    // JAX and other users of XLA. gRPC has the same code for a quota.
    (
        Fault::OutOfMemory,
        r"RESOURCE_EXHAUSTED.*((?i-u:memory|alloc)|OOM)",
    ),
    (
        Fault::OutOfMemory,
        r"(CUDA|HIP|XPU|NPU|SUPA)( error:| failure \d+)? '?out of memory",
    ),
    (
        Fault::OutOfMemory,
        r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory",
    ),
    (
        Fault::OutOfMemory,
        r"(CUBLAS|CUDNN|CUSOLVER|CUSPARSE|HIPBLAS)_STATUS_ALLOC_FAILED",
    ),
    (
        Fault::OutOfMemory,
        r"(UR_RESULT|ZE_RESULT)_ERROR_OUT_OF_DEVICE_MEMORY",
    ),
    // CUDA and HIP, in the runtime's words and by the names of their codes.
    (
        Fault::Poisoned,
        r"device-side assert triggered|unspecified launch failure",
    ),
    (
        Fault::Poisoned,
        r"an illegal (memory access|instruction) was encountered",
    ),
    (
        Fault::Poisoned,
        r"(CUDA|HIP) error: (misaligned address|uncorrectable ECC|hardware stack error|the launch timed out)",
    ),
    (
        Fault::Poisoned,
        r"CUDA_ERROR_(ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS|ASSERT|LAUNCH_FAILED|LAUNCH_TIMEOUT|ECC_UNCORRECTABLE)",
    ),
    (
        Fault::Poisoned,
        r"(cuda|hip|HIP_ERROR_)(Error)?(IllegalAddress|IllegalInstruction|MisalignedAddress|LaunchFailure|LaunchTimeOut)|(cuda|hip)ErrorAssert",
    ),
    (
        Fault::Poisoned,
        r"Memory access fault by GPU|HSA_STATUS_ERROR_(EXCEPTION|MEMORY_APERTURE_VIOLATION|MEMORY_FAULT)",
    ),
    // Intel's Level Zero, Ascend, Neuron, Gaudi and TPU.
    (Fault::Poisoned, r"(UR_RESULT|ZE_RESULT)_ERROR_DEVICE_LOST"),
    (
        Fault::Poisoned,
        r"(?i)\b(aicore|vector core) (exception|execution is abnormal)",
    ),
    (Fault::Poisoned, r"NRT_EXEC_(HW_ERR|UNIT_UNRECOVERABLE)"),
    (Fault::Poisoned, r"synStatus[ =]+31\b"),
    (Fault::Poisoned, r"Core halted unexpectedly"),
];

/// The `[faults]` table of the settings: patterns to add.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "kebab-case")]
pub struct Extra {
    pub out_of_memory: Vec<Pattern>,
    pub poisoned: Vec<Pattern>,
}

only_known_keys!(Extra);

/// No list of errors is complete, so a line also counts if it has a device, memory and a lack.
const DEVICE: &str = r"(?i-u)\b(cuda|gpu|vram|hbm|hip|rocm|xpu|npu|hpu|tpu|neuron|device|accelerator|cublas|cudnn|cufft|cusolver|cusparse|nccl|triton|kv.cache)";
const MEMORY: &str = r"(?i-u)memory|\boom\b|alloc|vram|hbm";
const LACK: &str = r"(?i-u)out of|insufficient|not enough|exhaust|fail|unable|can(not|'t)|could not|less than|too (little|low)|\boom\b";
/// A log that only reports free memory says no more than this. An error or a skip means it.
const WISH: &str = r"(?i-u)\b(free|available|requir|need|only|exceed|larger|at least)";
/// Libraries that fail to start on a full device, and do not say why.
const STARVED: &str = r"(CUBLAS|CUDNN|CUSOLVER|CUSPARSE)_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)|DNN library initialization failed|(?i-u:failed to create cu(blas|dnn|solver|fft))|Unable to find a valid cuDNN algorithm";
/// Too weak to show a shortage by themselves: words for room, and errors of a runtime.
const ROOM: &str = r"(?i-u)\bmem|memory|alloc|free|workspace|\d ?[gm]i?b\b";
const RUNTIME_ERROR: &str = r"^(jax|jaxlib|torch|cupy\w*|triton|tensorflow)\.[\w.]*Error:";
const REFUSED_FORK: &str = r"(?i-u)(initiali[sz]|start|cuda).* in (a )?forked|after (a )?fork|before forking|cudaErrorInitializationError|CUDA_ERROR_NOT_INITIALIZED|CUDA error: initialization error";
const DEVICE_COUNT: &str = r"(?i-u)invalid device (ordinal|id|index)|device.(index|id|ordinal).*out of range|device_count|num(ber of |_)(\w+ )?(devices|gpus)|\b(requires?|needs?|expect(s|ed)?|at least|only|more than|fewer than) (at least )?(\d+|one|two|four|eight) (\w+ ){0,2}(devices?|gpus?|accelerators?)\b";
/// The number of devices that a skip asks for.
const WANTED_DEVICES: &str = r"(?i-u)\b(\d+|two|four|eight|multi(ple)?)\+?[ -]?(\w+ ){0,2}(devices?|gpus?|accelerators?|cards?)\b";
/// Errors that no program can cause in a healthy device.
const HARDWARE: &str = r"(?i-u:uncorrectable (ECC|NVLink)|ECC uncorrectable|fallen off the bus|GPU is lost)|CUDA_ERROR_(ECC|NVLINK)_UNCORRECTABLE|(cuda|hip)Error(ECC|Nvlink)(Un|Not)[cC]orrectable|HSA_STATUS_ERROR_MEMORY_ECC|NRT_EXEC_HW_ERR_(HBM|NC)_UE";
/// pytest-timeout's failure.
const TIMED_OUT: &str = r"\bFailed: Timeout \(?>";
const CHILD_KILLED: &str =
    r"SIGKILL|signal:? (9|Killed)\b|(exit ?code|status|returncode)[ =:]+(-9|137)\b";

pub struct Faults(Vec<(Fault, Pattern)>);

/// Reads what a text is about, where no exact words are known.
pub struct Subjects {
    device: Pattern,
    memory: Pattern,
    lack: Pattern,
    wish: Pattern,
    starved: Pattern,
    room: Pattern,
    runtime_error: Pattern,
    refused_fork: Pattern,
    device_count: Pattern,
    wanted_devices: regex::Regex,
    hardware: Pattern,
    timed_out: Pattern,
    child_killed: Pattern,
}

impl Default for Subjects {
    fn default() -> Self {
        let compile = |text| Pattern::new(text).expect("a built-in pattern");
        Self {
            device: compile(DEVICE),
            memory: compile(MEMORY),
            lack: compile(LACK),
            wish: compile(WISH),
            starved: compile(STARVED),
            room: compile(ROOM),
            runtime_error: compile(RUNTIME_ERROR),
            refused_fork: compile(REFUSED_FORK),
            device_count: compile(DEVICE_COUNT),
            wanted_devices: regex::Regex::new(WANTED_DEVICES).expect("a built-in pattern"),
            hardware: compile(HARDWARE),
            timed_out: compile(TIMED_OUT),
            child_killed: compile(CHILD_KILLED),
        }
    }
}

impl Subjects {
    /// For an exception's message, or the reason of a skip.
    pub fn message_lacks_memory(&self, text: &str) -> bool {
        self.output_lacks_memory(text) || self.on_memory(text).any(|line| self.wish.is_match(line))
    }

    pub fn output_lacks_memory(&self, text: &str) -> bool {
        self.starved.is_match(text) || self.on_memory(text).any(|line| self.lack.is_match(line))
    }

    /// Whether a crowded device could explain this error. A failed comparison may only print a
    /// tensor's device, and is the usual flaky test.
    pub fn may_lack_memory(&self, error: &str) -> bool {
        let is_comparison = error.starts_with("builtins.AssertionError");
        let is_of_device = self.device.is_match(error) || self.runtime_error.is_match(error);
        self.room.is_match(error) || (is_of_device && !is_comparison)
    }

    pub fn refuses_fork(&self, text: &str) -> bool {
        self.refused_fork.is_match(text)
    }

    pub fn names_device_count(&self, text: &str) -> bool {
        self.device_count.is_match(text)
    }

    pub fn wanted_devices(&self, text: &str) -> Option<u16> {
        let number = self.wanted_devices.captures(text)?[1].to_ascii_lowercase();
        match number.as_str() {
            "two" | "multi" | "multiple" => Some(2),
            "four" => Some(4),
            "eight" => Some(8),
            digits => digits.parse().ok(),
        }
    }

    pub fn is_hardware_error(&self, text: &str) -> bool {
        self.hardware.is_match(text)
    }

    pub fn is_timeout(&self, text: &str) -> bool {
        self.timed_out.is_match(text)
    }

    pub fn tells_of_a_killed_child(&self, text: &str) -> bool {
        self.child_killed.is_match(text)
    }

    fn on_memory<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        text.lines()
            .filter(|line| self.memory.is_match(line) && self.device.is_match(line))
    }
}

impl Faults {
    pub fn new(extra: &Extra) -> Self {
        let compile = |(fault, text)| (fault, Pattern::new(text).expect("a built-in pattern"));
        let mut table: Vec<_> = KNOWN.into_iter().map(compile).collect();
        table.extend(
            extra
                .out_of_memory
                .iter()
                .map(|p| (Fault::OutOfMemory, p.clone())),
        );
        table.extend(extra.poisoned.iter().map(|p| (Fault::Poisoned, p.clone())));
        Self(table)
    }

    pub fn shows(&self, fault: Fault, errors: &[String]) -> bool {
        let mut patterns = self.0.iter().filter(|(kind, _)| *kind == fault);
        patterns.any(|(_, pattern)| errors.iter().any(|error| pattern.is_match(error)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_device_explains_only_errors_about_room_or_the_device() {
        let may = |error| Subjects::default().may_lack_memory(error);
        assert!(may("builtins.RuntimeError: cuFFT found no plan"));
        assert!(may(
            "jax.errors.JaxRuntimeError: INTERNAL: autotuning failed"
        ));
        assert!(may(
            "builtins.AssertionError: assert 7000 >= 9000\n + where 7000 = free()"
        ));
        assert!(!may(
            "builtins.AssertionError: assert tensor(0.1, device='cuda:0') < 0.01"
        ));
        assert!(!may("builtins.TimeoutError: no answer"));
    }

    #[test]
    fn the_frameworks_errors_are_told_apart() {
        use Fault::{OutOfMemory, Poisoned};
        let faults = Faults::new(&Extra::default());
        for (error, expected) in [
            (
                "torch.OutOfMemoryError: Tried to allocate 2.00 GiB",
                Some(OutOfMemory),
            ),
            (
                "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating",
                Some(OutOfMemory),
            ),
            (
                "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory",
                Some(OutOfMemory),
            ),
            (
                "builtins.RuntimeError: HIP out of memory.",
                Some(OutOfMemory),
            ),
            (
                "torch.AcceleratorError: CUDA error: out of memory",
                Some(OutOfMemory),
            ),
            (
                "torch.AcceleratorError: CUDA error: device-side assert triggered",
                Some(Poisoned),
            ),
            (
                "builtins.RuntimeError: HIP error: an illegal memory access was encountered",
                Some(Poisoned),
            ),
            (
                "jax.errors.JaxRuntimeError: INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS",
                Some(Poisoned),
            ),
            (
                "torch.AcceleratorError: CUDA error: invalid device ordinal",
                None,
            ),
            ("builtins.MemoryError: ", None),
            ("builtins.ValueError: the cache ran out of memory", None),
        ] {
            let errors = [error.to_owned()];
            let found = [OutOfMemory, Poisoned]
                .into_iter()
                .find(|&f| faults.shows(f, &errors));
            assert_eq!(found, expected, "{error}");
        }
    }
}
