/* A stand-in for libnvidia-ml.so.1, with the calls and struct layouts that pynvml uses. */
#include "state.h"

typedef Device **Handle;
typedef unsigned long long u64;
typedef struct { u64 stamp; union { double real; unsigned whole; } value; } Sample;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } ProcessInfo;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
typedef struct { Handle handle; double at; } GpmSample;
typedef struct { unsigned id; int status; double value; char *names[3]; } GpmMetric;
typedef struct { unsigned version, count; GpmSample *first, *second; GpmMetric metrics[]; } GpmRequest;

enum { RING = 72 };
static double loaded_driver; /* as the real library, this one only works with the driver that it was loaded with */

static int is_slice(Handle handle) { return (handle - slots) % (1 + SLICES) != 0; }
static Handle card_of(Handle handle) { return handle - (handle - slots) % (1 + SLICES); }

static int enter(Handle handle, const char *call) {
    for (;; usleep(20000)) {
        int code = refresh();
        if (!code) code = !loaded_driver ? UNINITIALIZED : loaded_driver != driver ? VERSION_MISMATCH : OK;
        if (!code) code = fault(&node, call);
        if (!code && handle) code = *handle ? fault(*handle, call) : INVALID_ARGUMENT;
        if (!code && handle && is_slice(handle)) code = fault(*card_of(handle), call);
        if (code != HANG) return code;
    }
}

#define ENTER(handle) do { int code = enter(handle, __func__); if (code) return code; } while (0)
#define ON_DEVICE ENTER(handle); Device *d = *handle
#define ON_CARD ON_DEVICE; if (is_slice(handle)) return INVALID_ARGUMENT
#define WITHOUT_MIG ON_CARD; if (d->mig) return NOT_SUPPORTED
#define GIVE(value) do { *out = (value); return OK; } while (0)

const char *nvmlErrorString(int code) { return "Stand-in Error"; }
int nvmlShutdown(void) { return OK; }

int nvmlInitWithFlags(unsigned flags) {
    if (!refresh() && !loaded_driver) loaded_driver = driver;
    return enter(NULL, __func__);
}

/* Inventory */

int nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER(NULL); snprintf(out, size, "stand-in"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { ENTER(NULL); GIVE(card_count); }
int nvmlDeviceGetMinorNumber(Handle handle, unsigned *out) { ON_CARD; GIVE(d->minor); }
int nvmlDeviceGetUUID(Handle handle, char *out, unsigned size) { ON_DEVICE; snprintf(out, size, "%s", d->uuid); return OK; }
int nvmlDeviceGetName(Handle handle, char *out, unsigned size) { ON_DEVICE; snprintf(out, size, "%s", d->model); return OK; }
int nvmlDeviceGetMigMode(Handle handle, unsigned *out, unsigned *pending) { ON_CARD; GIVE(*pending = d->mig); }
int nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned *out) { ON_CARD; GIVE(d->mig ? SLICES : 0); }
int nvmlDeviceGetGpuInstanceId(Handle handle, unsigned *out) { ON_DEVICE; GIVE(d->instance); }
int nvmlDeviceGetComputeInstanceId(Handle handle, unsigned *out) { ON_DEVICE; GIVE(d->compute_instance); }

int nvmlDeviceGetAttributes_v2(Handle handle, unsigned out[8]) {
    ON_DEVICE;
    out[6] = d->instance_size;
    out[7] = d->compute_size;
    return is_slice(handle) ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *out) {
    if (index >= CARDS) return INVALID_ARGUMENT;
    Handle handle = &slots[index * (1 + SLICES)];
    ENTER(handle);
    GIVE(handle);
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, unsigned index, Handle *out) {
    ON_CARD;
    if (!d->mig || index >= SLICES) return INVALID_ARGUMENT;
    if (!handle[1 + index]) return NOT_FOUND;
    GIVE(handle + 1 + index);
}

/* Utilisation. Sample N is the mean over the period that ends at N * period. */

static unsigned sample(const Device *d, int channel, long long number) {
    double percent = mean(d, channel, (number - 1) * d->period, number * d->period);
    return (unsigned)(long long)(percent < 0 ? percent : percent + 0.5);
}

static long long newest(const Device *d) { return now() / d->period + 1e-4; }

int nvmlDeviceGetSamples(Handle handle, int kind, u64 after, int *type, unsigned *count, Sample *out) {
    WITHOUT_MIG;
    int channel = kind == 1 ? UTILIZATION : kind == 3 ? ENCODER : kind == 4 ? DECODER : 0;
    if (!channel) channel = kind == 8 ? JPEG : kind == 9 ? OPTICAL_FLOW : kind == 2 ? MEMORY_ACTIVITY : 0;
    if (!channel) return NOT_SUPPORTED;
    char name[] = {'b', 'u', 'f', 'f', 'e', 'r', '0' + kind, 0};
    if (fault(d, name)) return fault(d, name);
    *type = 1; /* unsigned int */
    unsigned found = 0;
    for (long long last = newest(d), number = last - RING + 1; number <= last && !d->empty_buffer; number++) {
        u64 stamp = (number * d->period + d->stamp_offset) * 1e6;
        if (stamp <= after || (out && found == *count)) continue;
        if (out) out[found] = (Sample){stamp, {.whole = sample(d, channel, number)}};
        found++;
    }
    *count = found;
    return found ? OK : NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(Handle handle, unsigned out[2]) {
    WITHOUT_MIG;
    out[1] = sample(d, MEMORY_ACTIVITY, newest(d));
    GIVE(sample(d, UTILIZATION, newest(d)));
}

#define VIDEO(name, channel) int name(Handle handle, unsigned *out, unsigned *period) { \
    WITHOUT_MIG; *period = d->period * 1e6; GIVE(sample(d, channel, newest(d))); }
VIDEO(nvmlDeviceGetEncoderUtilization, ENCODER)
VIDEO(nvmlDeviceGetDecoderUtilization, DECODER)
VIDEO(nvmlDeviceGetJpgUtilization, JPEG)
VIDEO(nvmlDeviceGetOfaUtilization, OPTICAL_FLOW)

/* Memory, power and heat */

int nvmlDeviceGetMemoryInfo(Handle handle, u64 out[3]) {
    ON_DEVICE;
    out[2] = d->memory + d->memory_reserved;
    out[1] = d->memory_total - out[2];
    GIVE(d->memory_total);
}

int nvmlDeviceGetMemoryInfo_v2(Handle handle, Memory2 *out) {
    ON_DEVICE;
    if (out->version != (sizeof(Memory2) | 2 << 24)) return ARGUMENT_VERSION_MISMATCH;
    u64 unused = d->memory_total - d->memory_reserved - d->memory;
    GIVE(((Memory2){out->version, d->memory_total, d->memory_reserved, unused, d->memory}));
}

int nvmlDeviceGetPowerUsage(Handle handle, unsigned *out) { ON_CARD; GIVE(1000 * mean(d, POWER, now() - .001, now())); }
int nvmlDeviceGetEnforcedPowerLimit(Handle handle, unsigned *out) { ON_CARD; GIVE(1000 * d->power_limit); }
int nvmlDeviceGetTemperature(Handle handle, int sensor, unsigned *out) { ON_CARD; GIVE(d->temperature); }
int nvmlDeviceGetCurrentClocksEventReasons(Handle handle, u64 *out) { ON_CARD; GIVE(d->throttle); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Handle handle, u64 *out) { ON_CARD; GIVE(d->throttle); }

int nvmlDeviceGetTotalEnergyConsumption(Handle handle, u64 *out) {
    ON_CARD;
    double time = now();
    GIVE(1000 * mean(d, POWER, d->energy_since, time) * (time - d->energy_since));
}

/* Processes */

static int list(Handle handle, char kind, unsigned *count, ProcessInfo *out) {
    Device *d = *handle;
    unsigned room = out ? *count : 0, instance = is_slice(handle) ? d->instance : -1u;
    *count = 0;
    for (Process *p = d->processes; p < d->processes + d->process_count; p++)
        if (p->kind == kind && ++*count <= room)
            out[*count - 1] = (ProcessInfo){p->pid, p->memory, instance, is_slice(handle) ? 0 : -1u};
    return *count > room ? INSUFFICIENT_SIZE : OK;
}

#define LIST(name, kind) int name(Handle handle, unsigned *count, ProcessInfo *out) { \
    ENTER(handle); return list(handle, kind, count, out); }
LIST(nvmlDeviceGetComputeRunningProcesses_v2, 'c')
LIST(nvmlDeviceGetComputeRunningProcesses_v3, 'c')
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, 'g')
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, 'g')
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, 'm')
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, 'm')

/* GPM */

int nvmlGpmQueryDeviceSupport(Handle handle, unsigned out[2]) { ON_CARD; out[1] = d->gpm; return OK; }
int nvmlGpmSampleAlloc(GpmSample **out) { ENTER(NULL); GIVE(calloc(1, sizeof(GpmSample))); }
int nvmlGpmSampleFree(GpmSample *sample) { free(sample); return OK; }

int nvmlGpmSampleGet(Handle handle, GpmSample *out) {
    ON_CARD;
    if (!d->gpm) return NOT_SUPPORTED;
    GIVE(((GpmSample){handle, now()}));
}

int nvmlGpmMigSampleGet(Handle handle, unsigned instance, GpmSample *out) {
    ON_CARD;
    if (!d->gpm) return NOT_SUPPORTED;
    for (Handle part = handle + 1; part <= handle + SLICES; part++)
        if (*part && (*part)->instance == instance) GIVE(((GpmSample){part, now()}));
    return INVALID_ARGUMENT;
}

int nvmlGpmMetricsGet(GpmRequest *request) {
    GpmSample *first = request->first, *second = request->second;
    if (request->version != 1 || !first->handle || first->handle != second->handle) return INVALID_ARGUMENT;
    if (second->at - first->at <= 0.1) return INVALID_ARGUMENT;
    Handle handle = first->handle;
    ON_DEVICE;
    for (GpmMetric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        char name[32];
        int known = metric->id < UTILIZATION && d->channels[metric->id].count;
        if (d->fault_count) snprintf(name, sizeof name, "metric%u.", metric->id);
        metric->status = known ? fault(d, name) : NOT_SUPPORTED;
        metric->value = metric->status ? 0 : mean(d, metric->id, first->at, second->at);
    }
    return OK;
}
