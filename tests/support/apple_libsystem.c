/* A synthetic libSystem. The compiler lays out the structures, so the binding's offsets are checked. */
#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct vm_statistics64 {
    uint32_t free_count, active_count, inactive_count, wire_count;
    uint64_t zero_fill_count, reactivations, pageins, pageouts, faults, cow_faults, lookups, hits, purges;
    uint32_t purgeable_count, speculative_count;
    uint64_t decompressions, compressions, swapins, swapouts;
    uint32_t compressor_page_count, throttled_count, external_page_count, internal_page_count;
    uint64_t total_uncompressed_pages_in_compressor;
};

struct rusage_info_v4 {
    uint8_t uuid[16];
    uint64_t user_time, system_time, pkg_idle_wkups, interrupt_wkups, pageins, wired_size, resident_size,
        phys_footprint, proc_start_abstime, proc_exit_abstime, child_user_time, child_system_time,
        child_pkg_idle_wkups, child_interrupt_wkups, child_pageins, child_elapsed_abstime, diskio_bytesread,
        diskio_byteswritten, qos_default, qos_maintenance, qos_background, qos_utility, qos_legacy,
        qos_user_initiated, qos_user_interactive, billed_system_time, serviced_system_time, logical_writes,
        lifetime_max_phys_footprint, instructions, cycles, billed_energy, serviced_energy,
        interval_max_phys_footprint, runnable_time;
};

struct rusage_info_v6 {
    struct rusage_info_v4 v4;
    uint64_t flags, user_ptime, system_ptime, pinstructions, pcycles, energy_nj, penergy_nj,
        secure_time_in_system, secure_ptime_in_system, neural_footprint, lifetime_max_neural_footprint,
        interval_max_neural_footprint, reserved[9];
};

struct xsw_usage { uint64_t total, avail, used; uint32_t pagesize; int encrypted; };
struct mach_timebase_info { uint32_t numer, denom; };

_Static_assert(sizeof(struct vm_statistics64) == 38 * 4, "HOST_VM_INFO64_COUNT");
_Static_assert(sizeof(struct rusage_info_v4) == 296 && sizeof(struct rusage_info_v6) == 464, "rusage_info");

#define GIB (1ULL << 30)
#define HOST_PORT 0x80000203u
#define ARGMAX (1 << 20)

/* Tests set and read these. */
int wanted_words = 38, newest_flavor = 6, extra_pids, notify_status, live_tokens, host_references;
uint32_t free_pages = 100000, active_pages = 2, inactive_pages = 3, wired_pages = 4, purgeable_pages = 500,
         speculative_pages = 6000, compressor_pages = 7, file_pages = 70000;

static int fail(int code) { errno = code; return -1; }

static int give(void *old, size_t *size, const void *value, size_t length) {
    if (*size < length) return fail(ENOMEM);
    memcpy(old, value, *size = length);
    return 0;
}

int sysctlbyname(const char *name, void *old, size_t *size, void *new, size_t new_size) {
    if (new || new_size) return fail(EPERM);
    if (!strcmp(name, "hw.memsize")) return give(old, size, &(uint64_t){48 * GIB}, 8);
    if (!strcmp(name, "kern.argmax")) return give(old, size, &(int){ARGMAX}, 4);
    if (!strcmp(name, "kern.memorystatus_vm_pressure_level")) return give(old, size, &(uint32_t){4}, 4);
    if (!strcmp(name, "vm.darkwake_mode")) return give(old, size, &(int){1}, 4);
    if (!strcmp(name, "vm.swapusage")) {
        struct xsw_usage swap = {.total = 8 * GIB, .avail = 3 * GIB, .used = 5 * GIB, .pagesize = 16384};
        return give(old, size, &swap, sizeof swap);
    }
    return fail(ENOENT);
}

int sysctl(int *name, unsigned length, void *old, size_t *size, void *new, size_t new_size) {
    static const char words[] = "\4\0\0\0/opt/bin/Python\0\0\0\0python3\0serve.py\0\0--key\0TOKEN=hunter2";
    if (length != 3 || name[0] != 1 || name[1] != 49 || name[2] != 500 || new || new_size || *size < ARGMAX)
        return fail(EINVAL);
    return give(old, size, words, sizeof words);
}

uint32_t notify_register_check(const char *name, int *token) {
    if (getenv("SYNTHETIC_NOTIFY_CRASHES")) abort();
    *token = !strcmp(name, "com.apple.system.thermalpressurelevel")        ? 1
             : !strcmp(name, "com.apple.system.powersources.timeremaining") ? 2
             : !strcmp(name, "com.apple.system.highpowermode")              ? 3 : 4;
    live_tokens++;
    return 0;
}

uint32_t notify_get_state(int token, uint64_t *state) {
    if (!notify_status) *state = (uint64_t[]){0, 2, 1ULL << 40 | 1 << 19 | 95, 1, 0}[token];
    return notify_status;
}

uint32_t notify_cancel(int token) { live_tokens--; return !token; }

uint32_t mach_host_self(void) { host_references++; return HOST_PORT; }

int host_page_size(uint32_t host, uintptr_t *size) { *size = 16384; return host == HOST_PORT ? 0 : 4; }

int host_statistics64(uint32_t host, int flavor, void *info, uint32_t *count) {
    if (host != HOST_PORT || flavor != 4) return 4;
    int fits = *count >= (uint32_t)wanted_words;
    *count = wanted_words;
    if (!fits) return -307;
    memset(info, 0xEE, 4 * wanted_words);
    struct vm_statistics64 *vm = info;
    vm->free_count = free_pages, vm->active_count = active_pages, vm->inactive_count = inactive_pages;
    vm->wire_count = wired_pages, vm->purgeable_count = purgeable_pages;
    vm->speculative_count = speculative_pages, vm->compressor_page_count = compressor_pages;
    vm->external_page_count = file_pages, vm->swapins = 1ULL << 33, vm->swapouts = 1ULL << 34;
    vm->pageins = 1ULL << 35, vm->decompressions = 1ULL << 36;
    return 0;
}

int mach_timebase_info(struct mach_timebase_info *info) { info->numer = 125, info->denom = 3; return 0; }

/* 400 is another user's, 500 an interpreter, 600 a zombie, 700 has ended, and 800's program is deleted. */
int proc_listallpids(void *buffer, int size) {
    int count = 0;
    for (; count < 5 + extra_pids && count < size / 4; count++) ((int *)buffer)[count] = 400 + 100 * count;
    return count;
}

int proc_pid_rusage(int pid, int flavor, void *buffer) {
    if (pid == 400 || pid == 700) return fail(pid == 400 ? EPERM : ESRCH);
    if (flavor > newest_flavor) return fail(EINVAL);
    struct rusage_info_v6 usage;
    memset(&usage, 0xEE, sizeof usage);
    usage.v4.user_time = 48000000, usage.v4.system_time = 24000000;
    usage.v4.resident_size = 66 << 20, usage.v4.phys_footprint = pid == 500 ? 13 * GIB : GIB;
    usage.v4.proc_start_abstime = (1ULL << 40) + pid, usage.v4.proc_exit_abstime = pid == 600;
    usage.neural_footprint = pid == 500 ? 5 * GIB : 0;
    memcpy(buffer, &usage, flavor == 6 ? sizeof usage : sizeof usage.v4);
    return 0;
}

int proc_pidpath(int pid, void *buffer, uint32_t size) {
    if (pid == 42) return snprintf(buffer, size, "/Users/a/.lmstudio/.internal/utils/node");
    if (size < 1024 || size > 4096 || (pid != 400 && pid != 500)) return 0;
    return snprintf(buffer, size, "%s", pid == 400 ? "/System/Library/WindowServer" : "/opt/bin/Python");
}

int proc_name(int pid, void *buffer, uint32_t size) { return snprintf(buffer, size, "old\xff%d", pid); }
