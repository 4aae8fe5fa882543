//! The one table of known signs: the exact wordings by which an error shows a cause outside its test.

use serde::Deserialize;

use crate::known_keys::only_known_keys;
use crate::pattern::Pattern;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    /// Device memory ran out, or an engine refused to start for lack of it.
    OutOfMemory,
    /// A port is in use, or `/dev/shm` is full.
    HostResource,
    /// The test asked for a device that it does not see.
    InvalidOrdinal,
    /// Every later call in the process fails too.
    Poisoned,
    /// No program can cause this error in a healthy device.
    Hardware,
    /// A child ended by SIGKILL. That counts only if the kernel confirms that memory ran out.
    Killed,
}

use Sign::{Hardware, HostResource, InvalidOrdinal, Killed, OutOfMemory, Poisoned};

/// Each sign with a pattern on `module.Type: message`, and the source of that wording.
#[rustfmt::skip]
const KNOWN: &[(Sign, &str, &str)] = &[
    (OutOfMemory, r"^[\w.]*\bOutOfMemoryError:", "PyTorch's torch.OutOfMemoryError; CuPy's cupy.cuda.memory"),
    (OutOfMemory, r"^[\w.]*\bResourceExhaustedError:", "TensorFlow's tf.errors"),
    (OutOfMemory, r"RESOURCE_EXHAUSTED: .*((?i-u:out of memory|allocat)|OOM)", "XLA's allocators, as JAX raises them"),
    (OutOfMemory, r"\b(CUDA|HIP|XPU|NPU|SUPA) out of memory\.", "PyTorch's caching allocators, and those of its ports"),
    (OutOfMemory, r"\b(CUDA|HIP) error: out of memory", "PyTorch's C10_CUDA_CHECK"),
    (OutOfMemory, r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory", "cuda.h, driver_types.h, hip_runtime_api.h"),
    (OutOfMemory, r"(CUBLAS|CUDNN|CUSOLVER|CUSPARSE|HIPBLAS)_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED|CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "those libraries' status codes"),
    (OutOfMemory, r"CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate", "PyTorch, where cuBLAS finds no room for its handle"),
    (OutOfMemory, r"DNN library initialization failed|cuSolver allocation failed", "XLA and jaxlib, where a library finds no room for its handle"),
    (OutOfMemory, r"Cuda failure \d* ?'out of memory'|Failed to CUDA calloc", "NCCL's checks.h and alloc.h"),
    (OutOfMemory, r"Triton Error \[(CUDA|HIP)\]: .*out of memory", "Triton's driver.c"),
    (OutOfMemory, r"(UR|ZE)_RESULT_ERROR_OUT_OF_DEVICE_MEMORY", "ze_api.h, ur_api.h"),
    (OutOfMemory, r"Free memory on device .* on startup is less than desired|No available memory for the cache blocks", "vLLM's worker and KV cache"),
    (OutOfMemory, r"Not enough memory\. Please try to increase --mem-fraction-static", "SGLang's model runner"),
    (HostResource, r"\[Errno 98\]|EADDRINUSE|[Aa]ddress already in use", "strerror(EADDRINUSE); libuv, under PyTorch's TCPStore"),
    (HostResource, r"No space left on device: '/dev/shm/", "Python's OSError"),
    (HostResource, r"unable to write to file </torch_|insufficient shared memory \(shm\)|out of shared memory", "PyTorch's MapAllocator and DataLoader"),
    (HostResource, r"Error while creating shared memory segment /dev/shm/", "NCCL's shmutils.cc"),
    (InvalidOrdinal, r"invalid device ordinal|\b(CUDA_ERROR_INVALID_DEVICE|(cuda|hip)ErrorInvalidDevice)\b", "CUDA's and HIP's error 101"),
    (InvalidOrdinal, r"^builtins\.AssertionError: Invalid device id$", "torch.cuda.get_device_properties"),
    (Poisoned, r"device-side assert triggered|unspecified launch failure|an illegal (memory access|instruction) was encountered", "cudaGetErrorString"),
    (Poisoned, r"(CUDA|HIP) error: (misaligned address|uncorrectable ECC|hardware stack error|invalid program counter)", "cudaGetErrorString, as PyTorch raises it"),
    (Poisoned, r"the launch timed out|operation not supported on global/shared address space|tensor memory not completely freed", "cudaGetErrorString"),
    (Poisoned, r"Invalid access of peer GPU memory over nvlink|the MPS client has been terminated by the server|async error has occurr?ed in external entity", "cudaGetErrorString"),
    (Poisoned, r"CUDA_ERROR_(ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS|ASSERT|LAUNCH_FAILED|LAUNCH_TIMEOUT|ECC_UNCORRECTABLE)", "cuda.h"),
    (Poisoned, r"CUDA_ERROR_(CONTAINED|HARDWARE_STACK_ERROR|INVALID_ADDRESS_SPACE|INVALID_PC|TENSOR_MEMORY_LEAK|MPS_CLIENT_TERMINATED|EXTERNAL_DEVICE)\b", "cuda.h"),
    (Poisoned, r"(cuda|hip|HIP_ERROR_)(Error)?(IllegalAddress|IllegalInstruction|MisalignedAddress|LaunchFailure|LaunchTime[Oo]ut)|(cuda|hip)ErrorAssert", "driver_types.h, hip_runtime_api.h"),
    (Poisoned, r"cudaError(Contained|ECCUncorrectable|HardwareStackError|InvalidAddressSpace|InvalidPc|TensorMemoryLeak|MpsClientTerminated|ExternalDevice)\b", "driver_types.h, as CuPy raises it"),
    (Poisoned, r"Memory access fault by GPU|HSA_STATUS_ERROR_(EXCEPTION|MEMORY_APERTURE_VIOLATION|MEMORY_FAULT)", "ROCR's runtime"),
    (Poisoned, r"(UR|ZE)_RESULT_ERROR_DEVICE_LOST", "ze_api.h, ur_api.h"),
    (Poisoned, r"(?i)\b(aicore|vector core) (exception|execution is abnormal)", "Ascend's runtime"),
    (Poisoned, r"NRT_EXEC_(HW_ERR|UNIT_UNRECOVERABLE)", "Neuron's nrt_status.h"),
    (Poisoned, r"synStatus[ =]+31\b", "Gaudi's Synapse"),
    (Poisoned, r"Core halted unexpectedly", "libtpu"),
    (Hardware, r"uncorrectable (ECC|NVLink) error|(CUDA|HIP) error: uncorrectable ECC", "cudaGetErrorString, hipGetErrorString"),
    (Hardware, r"CUDA_ERROR_(ECC|NVLINK)_UNCORRECTABLE|(cuda|hip)Error(ECC|Nvlink)(Un|Not)[cC]orrectable", "cuda.h, driver_types.h, hip_runtime_api.h"),
    (Hardware, r"GPU has fallen off the bus|GPU is lost", "NVIDIA's Xid 79; nvmlErrorString"),
    (Hardware, r"HSA_STATUS_ERROR_MEMORY_ECC", "ROCR's runtime"),
    (Hardware, r"NRT_EXEC_HW_ERR_(HBM|NC)_UE", "Neuron's nrt_status.h"),
    (Killed, r"SIGKILL|signal:? (9|Killed)\b|(exit ?code|status|returncode)[ =:]+(-9|137)\b", "Python's subprocess and multiprocessing; PyTorch's DataLoader; a shell"),
];

/// More known signs, as patterns on `module.Type: message` of a test's exceptions.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self", default, rename_all = "kebab-case")]
pub struct Extra {
    /// Errors that mean that device memory ran out.
    pub out_of_memory: Vec<Pattern>,
    /// Errors after which every later call to the device in that process fails too.
    pub poisoned: Vec<Pattern>,
}

only_known_keys!(Extra);

pub struct SignTable(Vec<(Sign, Pattern)>);

impl SignTable {
    pub fn new(extra: &Extra) -> Self {
        let compile = |&(sign, text, source)| (sign, Pattern::new(text).expect(source));
        let mut table: Vec<_> = KNOWN.iter().map(compile).collect();
        table.extend((extra.out_of_memory.iter()).map(|it| (OutOfMemory, it.clone())));
        table.extend(extra.poisoned.iter().map(|it| (Poisoned, it.clone())));
        Self(table)
    }

    pub fn shows(&self, sign: Sign, texts: &[impl AsRef<str>]) -> bool {
        let mut patterns = self.0.iter().filter(|(kind, _)| *kind == sign);
        patterns.any(|(_, pattern)| texts.iter().any(|text| pattern.is_match(text.as_ref())))
    }
}
