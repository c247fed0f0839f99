/* A stand-in for libnvidia-ml.so.1, so that tests go through the real pynvml binding.
 *
 * Every answer is read from a file when it is asked for: $FAKE_NVML/NODE/INDEX/NAME, where NODE is
 * $SLURMD_NODENAME if that folder exists, else "any". A missing file is "not supported", and
 * "!N" is NVML's error N. "hang" never returns, and "crash" is a segmentation fault; the file "init"
 * of the first GPU says so for the driver's start. An energy_mj of "clock" grows with the time at power_mw.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, DRIVER_NOT_LOADED = 9 };
typedef unsigned long long u64;
typedef intptr_t device; /* the index plus one */
#define TRY(call) do { int code = (call); if (code) return code; } while (0)

static const char *path_of(device gpu, const char *name) {
    static __thread char path[4096];
    const char *root = getenv("FAKE_NVML"), *node = getenv("SLURMD_NODENAME");
    snprintf(path, sizeof path, "%s/%s", root, node ? node : "any");
    if (access(path, F_OK)) node = NULL;
    snprintf(path, sizeof path, "%s/%s/%d/%s", root, node ? node : "any", (int)gpu - 1, name);
    return path;
}

static int text(device gpu, const char *name, char *out, unsigned size) {
    FILE *file = fopen(path_of(gpu, name), "r");
    if (!file) return NOT_SUPPORTED;
    out[fread(out, 1, size - 1, file)] = 0;
    fclose(file);
    while (!strcmp(out, "hang")) pause();
    if (!strcmp(out, "crash")) *(volatile int *)0 = 0;
    return out[0] == '!' ? atoi(out + 1) : OK;
}

static int wide(device gpu, const char *name, u64 *out) {
    char word[32];
    TRY(text(gpu, name, word, sizeof word));
    *out = strtoull(word, NULL, 10);
    return OK;
}

static int narrow(device gpu, const char *name, unsigned *out) {
    u64 value;
    TRY(wide(gpu, name, &value));
    *out = value;
    return OK;
}

int nvmlInitWithFlags(unsigned flags) {
    char word[32];
    if (!getenv("FAKE_NVML")) return DRIVER_NOT_LOADED;
    text(1, "init", word, sizeof word);
    return OK;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) { strncpy(out, "550.00", size); return OK; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    for (*count = 0; !access(path_of(*count + 1, ""), F_OK);) ++*count;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *gpu) { *gpu = index + 1; return OK; }
int nvmlDeviceGetUUID(device gpu, char *out, unsigned size) { return text(gpu, "uuid", out, size); }
int nvmlDeviceGetName(device gpu, char *out, unsigned size) { return text(gpu, "name", out, size); }
int nvmlDeviceGetMinorNumber(device gpu, unsigned *out) { return narrow(gpu, "minor", out); }
int nvmlDeviceGetPowerUsage(device gpu, unsigned *out) { return narrow(gpu, "power_mw", out); }
int nvmlDeviceGetTemperature(device gpu, int sensor, unsigned *out) { return narrow(gpu, "temperature_c", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(device gpu, u64 *out) { return wide(gpu, "throttle_bits", out); }
int nvmlDeviceGetMigMode(device gpu, unsigned *now, unsigned *next) { *next = 0; return narrow(gpu, "mig", now); }
int nvmlDeviceGetPowerManagementLimit(device gpu, unsigned *out) { return narrow(gpu, "limit_mw", out); }
int nvmlDeviceGetPowerManagementDefaultLimit(device gpu, unsigned *out) { return narrow(gpu, "most_mw", out); }

int nvmlDeviceGetPowerManagementLimitConstraints(device gpu, unsigned *least, unsigned *most) {
    TRY(narrow(gpu, "least_mw", least));
    return narrow(gpu, "most_mw", most);
}

int nvmlDeviceSetPowerManagementLimit(device gpu, unsigned milliwatts) {
    unsigned least, most, allowed;
    TRY(nvmlDeviceGetPowerManagementLimitConstraints(gpu, &least, &most));
    TRY(narrow(gpu, "may_set_limit", &allowed));
    if (milliwatts < least || milliwatts > most) return INVALID_ARGUMENT;
    FILE *file = allowed ? fopen(path_of(gpu, "limit_mw"), "r+") : NULL;
    if (!file) return NO_PERMISSION;
    fprintf(file, "%9u", milliwatts);
    fclose(file);
    return OK;
}

int nvmlDeviceGetTotalEnergyConsumption(device gpu, u64 *out) {
    char word[32];
    struct timespec now;
    TRY(text(gpu, "energy_mj", word, sizeof word));
    if (strcmp(word, "clock")) return wide(gpu, "energy_mj", out);
    TRY(wide(gpu, "power_mw", out));
    clock_gettime(CLOCK_MONOTONIC, &now);
    *out *= now.tv_sec + now.tv_nsec / 1e9;
    return OK;
}

int nvmlDeviceGetUtilizationRates(device gpu, unsigned rates[2]) {
    TRY(narrow(gpu, "utilisation", &rates[0]));
    return narrow(gpu, "memory_utilisation", &rates[1]);
}

int nvmlDeviceGetMemoryInfo(device gpu, u64 memory[3]) { /* total, free, used */
    TRY(wide(gpu, "memory_total", &memory[0]));
    TRY(wide(gpu, "memory_used", &memory[2]));
    memory[1] = memory[0] - memory[2];
    return OK;
}
