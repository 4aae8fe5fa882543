/* Stands in for both libnvidia-ml and libcuda. FAKE_INIT is the status that NVML starts with.
 *
 * GPUs 0 and 1 are joined by NVLink, and 1 is exclusive. 2 is lost. 3 has one MIG slice (handle
 * 4). With FAKE_PAIR there are only the first two, and CUDA puts the second first. While
 * the file FAKE_LOSS exists, 0 is lost too, and while FAKE_STUCK does, asking for a handle blocks.
 * With FAKE_ABORT, starting CUDA aborts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { char legacy[16]; unsigned numbers[5]; char bus_id[32]; } Pci;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
enum { NOT_FOUND = 6, TOO_SMALL = 7, LOST = 15, UNKNOWN = 999, SLICE = 4 };

static int starts;

static int is_there(const char *name) { return getenv(name) && access(getenv(name), F_OK) == 0; }

int nvmlInit_v2(void) {
    const char *status = getenv("FAKE_INIT");
    return starts++ ? UNKNOWN : status ? atoi(status) : 0;
}
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = getenv("FAKE_PAIR") ? 2 : 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, long *gpu) {
    while (is_there("FAKE_STUCK")) usleep(10000);
    *gpu = i;
    return i == 2 || (i == 0 && is_there("FAKE_LOSS")) ? LOST : 0;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, long *gpu) { return LOST; /* as it may once any GPU is */ }
int nvmlDeviceGetName(long gpu, char *name, unsigned size) { snprintf(name, size, "Model %ld", gpu); return 0; }
int nvmlDeviceGetUUID(long gpu, char *uuid, unsigned size) {
    snprintf(uuid, size, "%s-0%ld000000-0000-0000-0000-000000000000", gpu == SLICE ? "MIG" : "GPU", gpu);
    return 0;
}
int nvmlDeviceGetPciInfo_v3(long gpu, Pci *pci) { sprintf(pci->bus_id, "00000000:0%d:00.0", (int)gpu & 7); return 0; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int *major, int *minor) { *major = 9; *minor = 0; return 0; }
int nvmlDeviceGetComputeMode(long gpu, unsigned *mode) { *mode = gpu == 1 ? 3 : 0; return 0; }
int nvmlDeviceGetMigMode(long gpu, unsigned *now, unsigned *next) { *now = *next = gpu == 3; return 0; }
int nvmlDeviceGetMaxMigDeviceCount(long gpu, unsigned *n) { *n = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(long gpu, unsigned i, long *slice) { *slice = SLICE; return i == 1 ? 0 : NOT_FOUND; }
int nvmlDeviceGetGpuInstanceId(long slice, unsigned *id) { *id = 9; return 0; }
int nvmlDeviceGetMemoryInfo_v2(long gpu, Memory *memory) {
    memory->total = (gpu == SLICE ? 9984ull : 81559ull) << 20;
    memory->reserved = 480ull << 20;
    memory->used = (100ull * gpu) << 20;
    return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *n, Process *processes) {
    *n = 1;
    if (!processes) return TOO_SMALL;
    processes[0] = (Process){ gpu == SLICE ? 8 : 7, (100ull * gpu) << 20, 0, 0 };
    return 0;
}
int nvmlDeviceGetP2PStatus(long a, long b, unsigned way, unsigned *status) { *status = a < 2 && b < 2 ? 0 : 5; return 0; }

/* Starting CUDA in the process that runs NVML is the fault that the probe exists to avoid. */
int cuInit(unsigned flags) {
    if (getenv("FAKE_ABORT")) abort();
    return starts || getenv("CUDA_VISIBLE_DEVICES") ? UNKNOWN : 0;
}
int cuDeviceGetCount(int *n) { *n = 2; return 0; }
int cuDeviceGet(int *gpu, int ordinal) { *gpu = 1 - ordinal; return 0; }
int cuDeviceGetUuid(char *uuid, int gpu) { memset(uuid, 0, 16); uuid[0] = gpu; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int gpu) { *value = attribute == 132 && gpu == 0; return 0; }
