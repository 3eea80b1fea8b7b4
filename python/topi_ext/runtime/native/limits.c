/* How many cores and how much memory the process may use, in a container too. */
#include "runtime.h"

/* These are NULL unless the process has OpenMP. */
__attribute__((weak)) int omp_get_num_places(void);
__attribute__((weak)) int omp_get_place_num_procs(int place);
__attribute__((weak)) void omp_get_place_proc_ids(int place, int* numbers);

OWN void own_cpus(cpu_set_t* cpus) {
  if (sched_getaffinity(getpid(), sizeof *cpus, cpus)) memset(cpus, 0xff, sizeof *cpus);
  /* With OMP_PROC_BIND, loading OpenMP pins the thread to one core. Its places list the others. */
  int (*volatile count_places)(void) = omp_get_num_places; /* LLVM's test of a constant varies. */
  int places = count_places ? count_places() : 0, numbers[CPU_SETSIZE];
  for (int place = 0; place < places; place++) {
    int count = omp_get_place_num_procs(place);
    if (count > CPU_SETSIZE) continue;
    omp_get_place_proc_ids(place, numbers);
    for (int n = 0; n < count; n++) CPU_SET(numbers[n], cpus);
  }
}

/* The number in a file, or the one after its first space. 0 stands for none, "max" and -1. */
static uint64_t own_number(const char* folder, const char* file, int second) {
  char path[2200], text[64] = "";
  snprintf(path, sizeof path, "%s/%s", folder, file);
  FILE* stream = fopen(path, "re");
  if (!stream) return 0;
  const char* digit = fgets(text, sizeof text, stream) ? text : "";
  fclose(stream);
  if (second) digit = strchr(text, ' ') ? strchr(text, ' ') + 1 : "";
  uint64_t number = 0;
  for (; *digit >= '0' && *digit <= '9'; digit++) number = number * 10 + (*digit - '0');
  return number;
}

static uint64_t own_cores_in(const char* folder, int version) {
  uint64_t quota = own_number(folder, version == 2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  uint64_t period = own_number(folder, version == 2 ? "cpu.max" : "cpu.cfs_period_us", version == 2);
  return period ? (quota + period - 1) / period : 0;
}

static uint64_t own_memory_in(const char* folder, int version) {
  return own_number(folder, version == 2 ? "memory.max" : "memory.limit_in_bytes", 0);
}

/* The least of `most` and the limits of the process's control group and of those above it. */
static uint64_t own_least(const char* root, const char* controller, uint64_t most,
                          uint64_t (*limit_in)(const char* folder, int version)) {
  char line[1024], folder[2100], wanted[32], listed[1030];
  snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
  snprintf(wanted, sizeof wanted, ",%s,", controller);
  FILE* groups = fopen(folder, "re");
  /* A line is "number:controllers:path". Version 2 of control groups names no controllers. */
  while (groups && fgets(line, sizeof line, groups)) {
    char *controllers = strchr(line, ':'), *path = controllers ? strchr(++controllers, ':') : NULL;
    if (!path) continue;
    *path++ = 0;
    path[strcspn(path, "\n")] = 0;
    snprintf(listed, sizeof listed, ",%s,", controllers);
    int version = *controllers ? 1 : 2;
    if (version == 1 && !strstr(listed, wanted)) continue;
    for (;;) {
      const char* mount = version == 1 ? controller : "";
      snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, mount, path);
      uint64_t limit = limit_in(folder, version);
      if (limit && limit < most) most = limit;
      if (!strchr(path, '/')) break;
      *strrchr(path, '/') = 0;
    }
  }
  if (groups) fclose(groups);
  return most;
}

OWN int own_cores(const char* root) {
  cpu_set_t cpus;
  own_cpus(&cpus);
  return (int)own_least(root, "cpu", CPU_COUNT(&cpus), own_cores_in);
}

OWN uint64_t own_memory_limit(const char* root) {
  uint64_t physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return own_least(root, "memory", physical, own_memory_in);
}
