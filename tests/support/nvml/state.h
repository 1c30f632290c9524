/* The stand-in's world: the file `state` beside the library, which the harness replaces whole at each change. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE, DRIVER_NOT_LOADED = 9,
       VERSION_MISMATCH = 18, ARGUMENT_VERSION_MISMATCH = 25 };
/* Channels below UTILIZATION are GPM's metric ids. */
enum { UTILIZATION = 200, ENCODER, DECODER, POWER, JPEG, OPTICAL_FLOW, MEMORY_ACTIVITY, CHANNELS };
enum { SLICES = 7, CARDS = 16, SLOTS = CARDS * (1 + SLICES), PROCESSES = 256, FAULTS = 32, HANG = -1 };

typedef struct { double at, value; } Step;
typedef struct { int count; Step *steps; } Channel;
typedef struct { char call[64]; int code; } Fault;
typedef struct { char kind; unsigned pid; unsigned long long memory; } Process;

/* Card N has slot N * (1 + SLICES), and its slices follow it. A handle is the address of a slot. */
typedef struct {
    char uuid[96], model[96];
    double minor, instance, mig, gpm, memory, memory_total, memory_reserved, power_limit, temperature, throttle;
    double period, empty_buffer, stamp_offset, energy_since, compute_instance, instance_size, compute_size;
    Channel channels[CHANNELS];
    int fault_count, process_count;
    Fault faults[FAULTS];
    Process processes[PROCESSES];
} Device;

static Device *slots[SLOTS];
static Device node; /* holds the faults of the whole driver */
static double card_count, frozen_clock, driver;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return frozen_clock ? frozen_clock : time.tv_sec + time.tv_nsec / 1e9;
}

static double mean(const Device *device, int channel, double from, double to) {
    const Channel *history = &device->channels[channel];
    double sum = 0, end = to;
    for (int i = history->count - 1; i >= 0 && end > from; i--) {
        Step step = history->steps[i];
        if (step.at >= end) continue;
        if (step.at <= from && end == to) return step.value;
        double start = step.at > from ? step.at : from;
        sum += step.value * (end - start);
        end = start;
    }
    return to > from ? sum / (to - from) : 0;
}

static void read_line(const char *line, Device **current) {
    Device *d = *current;
    char key[32];
    int used, number;
    Step step;
    if (sscanf(line, "%31s %n", key, &used) != 1) return;
    const char *rest = line + used;
#define IS(name) (strcmp(key, name) == 0)
#define FIELD(name) if (IS(#name)) d->name = atof(rest)
    if (IS("cards")) card_count = atof(rest);
    if (IS("clock")) frozen_clock = atof(rest);
    if (IS("driver")) driver = atof(rest);
    if (IS("slot")) *current = slots[atoi(rest)] = calloc(1, sizeof(Device));
    if (IS("uuid")) sscanf(rest, "%95s", d->uuid);
    if (IS("model")) sscanf(rest, "%95[^\n]", d->model);
    FIELD(minor); FIELD(instance); FIELD(mig); FIELD(gpm); FIELD(memory); FIELD(memory_total); FIELD(memory_reserved);
    FIELD(power_limit); FIELD(temperature); FIELD(throttle); FIELD(period); FIELD(empty_buffer); FIELD(stamp_offset);
    FIELD(energy_since); FIELD(compute_instance); FIELD(instance_size); FIELD(compute_size);
    if (IS("fault") && d->fault_count < FAULTS) {
        Fault *fault = &d->faults[d->fault_count++];
        sscanf(rest, "%63s %d", fault->call, &fault->code);
    }
    if (IS("process") && d->process_count < PROCESSES) {
        Process *process = &d->processes[d->process_count++];
        sscanf(rest, "%c %u %llu", &process->kind, &process->pid, &process->memory);
    }
    if (IS("step") && sscanf(rest, "%d %lf %lf", &number, &step.at, &step.value) == 3) {
        Channel *channel = &d->channels[number];
        channel->steps = realloc(channel->steps, ++channel->count * sizeof(Step));
        channel->steps[channel->count - 1] = step;
    }
}

static void forget(void) {
    node.fault_count = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        for (int channel = 0; slots[slot] && channel < CHANNELS; channel++) free(slots[slot]->channels[channel].steps);
        free(slots[slot]);
        slots[slot] = NULL;
    }
}

/* One system call when nothing has changed, as a call to the real driver is. */
static int refresh(void) {
    static char path[4096];
    static struct timespec loaded;
    struct stat status;
    if (!*path) {
        Dl_info library;
        dladdr((void *)refresh, &library);
        int directory = strrchr(library.dli_fname, '/') - library.dli_fname;
        snprintf(path, sizeof path, "%.*s/state", directory, library.dli_fname);
    }
    if (stat(path, &status)) return DRIVER_NOT_LOADED;
    if (status.st_mtim.tv_sec == loaded.tv_sec && status.st_mtim.tv_nsec == loaded.tv_nsec) return OK;
    FILE *file = fopen(path, "re");
    if (!file) return DRIVER_NOT_LOADED;
    loaded = status.st_mtim;
    forget();
    Device *current = &node;
    for (char line[256]; fgets(line, sizeof line, file);) read_line(line, &current);
    fclose(file);
    return OK;
}

/* A fault's name matches every call that it begins. */
static int fault(const Device *device, const char *call) {
    for (int i = 0; device && i < device->fault_count; i++)
        if (strncmp(call, device->faults[i].call, strlen(device->faults[i].call)) == 0) return device->faults[i].code;
    return OK;
}
