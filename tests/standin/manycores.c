/* Preloaded, it tells every program that it may run on FAKE_CORES cores. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    (void)pid;
    const char *cores = getenv("FAKE_CORES");
    CPU_ZERO_S(size, set);
    for (int core = 0; core < (cores ? atoi(cores) : 1); core++) CPU_SET_S(core, size, set);
    return 0;
}
