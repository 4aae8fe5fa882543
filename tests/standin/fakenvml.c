/* A stand-in for libnvidia-ml.so.1, which reports the host that fakedriver.py describes.

   In the folder FAKEGPU_STATE, memory.CARD.PID holds the MiB that a process has taken, and
   ecc.CARD a count of errors. remap.CARD, unmapped.CARD, lost.CARD, denied.CARD and slow.CARD are
   faults, stuck.CALL makes that call block, and crash.CALL makes it crash. A handle is a card's
   number plus one, so none is null. */
#include <dirent.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID = 2, UNSUPPORTED = 3, DENIED = 4, NOT_FOUND = 6, TOO_SMALL = 7 };
enum { LOST = 15 };
enum { FIRST_SLICE = 100, MAX_SLICES = 7, MAX_HOLDERS = 256, PATH = 4096, UUID = 48 };

typedef uintptr_t Handle;
typedef unsigned long long Bytes;
typedef struct { unsigned version; Bytes total, reserved, free, used; } Memory;
typedef struct { unsigned pid; Bytes used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { char old_id[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;

static unsigned setting(const char *name) {
    const char *text = getenv(name);
    return text ? (unsigned)atoi(text) : 0;
}

static unsigned card_of(Handle handle) { return handle - 1; }
static int is_slice(Handle handle) { return card_of(handle) >= FIRST_SLICE; }
static unsigned slices_of(Handle handle) { return card_of(handle) ? 0 : setting("FAKEGPU_SLICES"); }

/* A slice has the faults of card 0. */
static int has(const char *fault, Handle handle) {
    char path[PATH];
    unsigned card = is_slice(handle) ? 0 : card_of(handle);
    snprintf(path, sizeof path, "%s/%s.%u", getenv("FAKEGPU_STATE"), fault, card);
    return access(path, F_OK) == 0;
}

static Bytes ecc_errors(Handle handle) {
    char path[PATH];
    snprintf(path, sizeof path, "%s/ecc.%u", getenv("FAKEGPU_STATE"), card_of(handle));
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    Bytes errors;
    int found = fscanf(file, "%llu", &errors);
    fclose(file);
    return found == 1 ? errors : 0;
}

static int health(Handle handle) {
    return has("lost", handle) ? LOST : has("denied", handle) ? DENIED : SUCCESS;
}

static void enter(const char *call) {
    char path[PATH];
    snprintf(path, sizeof path, "%s/crash.%s", getenv("FAKEGPU_STATE"), call);
    if (access(path, F_OK) == 0) *(volatile int *)NULL = 0;
    snprintf(path, sizeof path, "%s/stuck.%s", getenv("FAKEGPU_STATE"), call);
    while (access(path, F_OK) == 0) usleep(10000);
}

static int is_running(unsigned pid) {
    char text[512];
    snprintf(text, sizeof text, "/proc/%u/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file) return 0;
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && name_end[2] != 'Z';
}

/* Process 0 stands for an outsider. */
static unsigned holders(Handle handle, Process found[MAX_HOLDERS]) {
    const char *state = getenv("FAKEGPU_STATE");
    DIR *folder = state ? opendir(state) : NULL;
    if (!folder) return 0;
    unsigned count = 0;
    for (struct dirent *entry; count < MAX_HOLDERS && (entry = readdir(folder));) {
        unsigned card, pid;
        if (sscanf(entry->d_name, "memory.%u.%u", &card, &pid) != 2) continue;
        if (card != card_of(handle) || (pid && !is_running(pid))) continue;
        char path[PATH];
        snprintf(path, sizeof path, "%s/%s", state, entry->d_name);
        FILE *file = fopen(path, "re");
        if (!file) continue;
        Bytes mib;
        if (fscanf(file, "%llu", &mib) == 1) found[count++] = (Process){pid, mib << 20, -1u, -1u};
        fclose(file);
    }
    closedir(folder);
    return count;
}

int nvmlInit_v2(void) {
    enter("start");
    return SUCCESS;
}

int nvmlShutdown(void) {
    enter("shutdown");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("FAKEGPU_CARDS");
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle) {
    *handle = index + 1;
    return index < setting("FAKEGPU_CARDS") ? health(*handle) : INVALID;
}

int nvmlDeviceGetUUID(Handle handle, char *text, unsigned size) {
    const char *kind = is_slice(handle) ? "MIG" : "GPU";
    snprintf(text, size, "%s-%08x-0000-0000-0000-000000000000", kind, card_of(handle));
    return health(handle);
}

int nvmlDeviceGetHandleByUUID(const char *wanted, Handle *handle) {
    for (unsigned card = 0; card < FIRST_SLICE + setting("FAKEGPU_SLICES"); card++) {
        if (card >= setting("FAKEGPU_CARDS") && card < FIRST_SLICE) continue;
        char uuid[UUID];
        int status = nvmlDeviceGetUUID(*handle = card + 1, uuid, sizeof uuid);
        if (strcmp(uuid, wanted) == 0) return status;
    }
    return NOT_FOUND;
}

int nvmlDeviceGetName(Handle handle, char *text, unsigned size) {
    snprintf(text, size, is_slice(handle) ? "Stand-in MIG" : "Stand-in");
    return health(handle);
}

int nvmlDeviceGetNumaNodeId(Handle handle, unsigned *node) {
    *node = card_of(handle) + 1;
    return setting("FAKEGPU_NUMA") ? health(handle) : UNSUPPORTED;
}

int nvmlDeviceGetPciInfo_v3(Handle handle, Pci *pci) {
    *pci = (Pci){.bus = 0x10 + (is_slice(handle) ? 0 : card_of(handle))};
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
    return health(handle);
}

int nvmlDeviceGetCudaComputeCapability(Handle handle, int *major, int *minor) {
    *major = 9, *minor = 0;
    return health(handle);
}

int nvmlDeviceGetComputeMode(Handle handle, unsigned *mode) {
    *mode = 0;
    return health(handle);
}

int nvmlDeviceGetMigMode(Handle handle, unsigned *current, unsigned *pending) {
    *current = *pending = slices_of(handle) > 0;
    return health(handle);
}

int nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned *count) {
    *count = MAX_SLICES;
    return health(handle);
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, unsigned index, Handle *slice) {
    *slice = FIRST_SLICE + index + 1;
    if (index < slices_of(handle)) return health(handle);
    /* Drivers give either answer for an empty index. */
    return index % 2 ? INVALID : NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(Handle slice, unsigned *id) {
    *id = setting("FAKEGPU_ONE_INSTANCE") ? 1 : card_of(slice) - FIRST_SLICE + 1;
    return is_slice(slice) ? SUCCESS : INVALID;
}

int nvmlDeviceGetMemoryInfo_v2(Handle handle, Memory *memory) {
    if (setting("FAKEGPU_UNIFIED")) return UNSUPPORTED;
    /* Discovery asks once for each card, and later calls are about the memory in use. */
    static unsigned calls;
    if (++calls > setting("FAKEGPU_CARDS")) enter("use");
    Process found[MAX_HOLDERS];
    Bytes mib = setting("FAKEGPU_MIB") / (is_slice(handle) ? setting("FAKEGPU_SLICES") : 1);
    *memory = (Memory){.version = memory->version, .total = mib << 20};
    memory->reserved = (Bytes)setting("FAKEGPU_RESERVED_MIB") << 20;
    for (unsigned at = holders(handle, found); at--;) memory->used += found[at].used;
    memory->free = memory->total - memory->reserved - memory->used;
    if (has("slow", handle)) usleep(300000);
    return health(handle);
}

/* An outsider is not listed, as a process in another container is not. */
int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned *count, Process *list) {
    if (health(handle)) return LOST;
    Process found[MAX_HOLDERS];
    unsigned room = *count;
    *count = 0;
    for (unsigned at = holders(handle, found); at--;) {
        if (!found[at].pid) continue;
        if (*count < room) list[*count] = found[at];
        ++*count;
    }
    return *count > room ? TOO_SMALL : SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(Handle handle, unsigned uncorrected, unsigned since, Bytes *count) {
    enter("health");
    /* Every card has had errors that were corrected, and others before its last reset. */
    *count = uncorrected && !since ? ecc_errors(handle) : 5;
    return is_slice(handle) ? UNSUPPORTED : health(handle);
}

int nvmlDeviceGetRemappedRows(Handle handle, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = 1, *failed = has("unmapped", handle);
    *pending = has("remap", handle);
    return slices_of(handle) || is_slice(handle) ? UNSUPPORTED : health(handle);
}
