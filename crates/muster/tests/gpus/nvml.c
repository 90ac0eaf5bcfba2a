/* A stand-in for NVIDIA's management library, steered through the files of the folder FOLDER:
 *   gpus   a line for each: NUMBER STATUS BUSY_PERCENT USED_MIB UNCORRECTED_ERRORS FAILED_TO_REMAP NAME
 *   xids   appended lines: NUMBER CODE. As with the driver, those from before the registration are not delivered.
 *   hang   while it exists, no count is given
 *   broken while it exists, the driver is not loaded
 * STATUS is what the calls about that GPU return. */
#include <stdio.h>
#include <stdint.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15, XID_EVENT = 8 };
typedef unsigned long long u64;
typedef struct { unsigned number, status, busy, used, errors, failed; char name[64]; } Gpu;
typedef struct { void *device; u64 type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;

static long xids_read;
static _Atomic u64 registered;

static void *handle(unsigned number) { return (void *)(uintptr_t)(0x1000 + number); }

static unsigned list(Gpu gpus[16]) {
    FILE *file = fopen(FOLDER "/gpus", "r");
    unsigned count = 0;
    for (Gpu *it = gpus; file && count < 16; it++, count++)
        if (fscanf(file, "%u %u %u %u %u %u %63[^\n]", &it->number, &it->status, &it->busy, &it->used, &it->errors,
                   &it->failed, it->name) != 7)
            break;
    if (file) fclose(file);
    return count;
}

static int find(void *device, Gpu *found) {
    Gpu gpus[16];
    for (unsigned index = list(gpus); index--;)
        if (handle(gpus[index].number) == device) return (*found = gpus[index]).status;
    return GPU_IS_LOST;
}

#define FIND Gpu gpu; int status = find(device, &gpu); if (status) return status

int nvmlInit_v2(void) {
    /* NVIDIA's own stub library prints a warning there. */
    if (write(1, "a stand-in", 10) < 0) return DRIVER_NOT_LOADED;
    return access(FOLDER "/broken", F_OK) ? SUCCESS : DRIVER_NOT_LOADED;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    Gpu gpus[16];
    if (!access(FOLDER "/hang", F_OK))
        for (fclose(fopen(FOLDER "/hung", "w"));;) pause();
    *count = list(gpus);
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    Gpu gpus[16];
    if (index >= list(gpus)) return INVALID_ARGUMENT;
    *device = handle(gpus[index].number);
    return gpus[index].status;
}

int nvmlDeviceGetUUID(void *device, char *text, unsigned room) {
    FIND;
    snprintf(text, room, "GPU-%u", gpu.number);
    return SUCCESS;
}

int nvmlDeviceGetName(void *device, char *text, unsigned room) {
    FIND;
    snprintf(text, room, "%s", gpu.name);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *device, Memory *memory) {
    FIND;
    *memory = (Memory){80ull << 30, (80ull << 30) - ((u64)gpu.used << 20), (u64)gpu.used << 20};
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(void *device, Utilization *rates) {
    FIND;
    *rates = (Utilization){gpu.busy, 1};
    return SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(void *device, unsigned uncorrected, unsigned aggregate, u64 *count) {
    FIND;
    *count = uncorrected == 1 && aggregate == 0 ? gpu.errors : 1000;
    return SUCCESS;
}

int nvmlDeviceGetRemappedRows(void *device, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                              unsigned *failed) {
    FIND;
    *corrected = *uncorrected = *pending = 1;
    *failed = gpu.failed;
    return SUCCESS;
}

int nvmlEventSetCreate(void **set) {
    FILE *file = fopen(FOLDER "/xids", "r");
    fseek(file, 0, SEEK_END);
    xids_read = ftell(file);
    fclose(file);
    *set = &xids_read;
    return SUCCESS;
}

int nvmlDeviceRegisterEvents(void *device, u64 types, void *set) {
    FIND;
    if (set != &xids_read) return INVALID_ARGUMENT;
    if (types & XID_EVENT) registered |= 1ull << gpu.number;
    return SUCCESS;
}

int nvmlEventSetWait_v2(void *set, Event *event, unsigned timeout_ms) {
    FILE *file = fopen(FOLDER "/xids", "r");
    unsigned number, code;
    int status = TIMEOUT;
    if (!file || set != &xids_read) return INVALID_ARGUMENT;
    fseek(file, xids_read, SEEK_SET);
    while (status && fscanf(file, "%u %u", &number, &code) == 2) {
        xids_read = ftell(file);
        *event = (Event){handle(number), XID_EVENT, code, ~0u, ~0u};
        if (registered >> number & 1) status = SUCCESS;
    }
    fclose(file);
    if (status) usleep(timeout_ms * 1000);
    return status;
}
