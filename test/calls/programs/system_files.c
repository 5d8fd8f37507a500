// What runtimes and monitors read from /proc, /sys and netlink agrees with the system calls.
#include "calls.h"

#include <glob.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#define CPUS "/sys/devices/system/cpu"

static void cpus(void) {
  glob_t found;
  cpu_set_t set;
  struct statfs sys;
  CHECK(statfs("/sys", &sys) == 0 && sys.f_type == 0x62656572 && has("/proc/mounts", " /sys sysfs "));
  CHECK(glob(CPUS "/cpu[0-9]*/topology/core_id", 0, NULL, &found) == 0 && sched_getaffinity(0, sizeof set, &set) == 0);
  CHECK(found.gl_pathc >= (size_t)CPU_COUNT(&set) && has(CPUS "/online", FORMAT("%zu\n", found.gl_pathc - 1)));
  int cpu = sched_getcpu();
  CHECK(has(FORMAT(CPUS "/cpu%d/../cpu%d/topology/thread_siblings_list", cpu, cpu), FORMAT("%d", cpu)) || !is_libos());
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  CHECK(sched_setaffinity(0, sizeof set, &set) == 0 &&
        has("/proc/self/status", FORMAT("Cpus_allowed_list:\t%d\n", cpu)));
  for (const char **name = (const char *[]){"cpu99999", "cpu00", "cpuN", "0", "cpu-1", NULL}; *name; name++)
    FAILS(access(FORMAT(CPUS "/%s", *name), F_OK), ENOENT);
  FAILS(access("/sys/self", F_OK), ENOENT);
  FAILS(access("/proc/devices/system", F_OK), is_libos() ? ENOENT : ENOTDIR);
}

static void limits_and_counts(void) {
  long first, last;
  CHECK(sscanf(text_of("/proc/sys/net/ipv4/ip_local_port_range"), "%ld %ld", &first, &last) == 2);
  int port = ntohs(name_of(bound_socket(SOCK_STREAM)).v4.sin_port), ends[2];
  CHECK(first <= port && port <= last && pipe(ends) == 0);
  int size = atoi(text_of("/proc/sys/fs/pipe-max-size"));
  AS_USER(FAILS(fcntl(ends[0], F_SETPIPE_SZ, size + 1), EPERM));
  for (const char **name = (const char *[]){"net/core/somaxconn", "vm/max_map_count", "kernel/threads-max",
                                            "kernel/sem", "fs/file-max", NULL};
       *name; name++)
    CHECK(atol(text_of(FORMAT("/proc/sys/%s", *name))) > 0);
  CHECK(has("/proc/stat", "\nctxt ") && has("/proc/vmstat", "\npswpin ") && has("/proc/meminfo", "\nShmem: "));
  CHECK(has("/proc/self/status", "\nVmHWM:\t") && has("/proc/self/cgroup", ":/") && has("/proc/self/net/dev", " lo:"));
}

static void *rename_main_thread(void *unused) {
  int fd = open(FORMAT("/proc/self/task/%d/comm", getpid()), O_WRONLY | O_TRUNC);
  PUT(fd, "a name that is too long");
  return unused;
}

static void own_files(void) {
  char name[16];
  in_thread(rename_main_thread);
  CHECK(prctl(PR_GET_NAME, name) == 0 && strcmp(name, "a name that is ") == 0);
  // Linux ignores it.
  CHECK(truncate("/proc/self/comm", 0) == 0 || errno == EPERM);
  CHECK(has("/proc/self/comm", "a name"));
  int fd = open("file", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  PUT(fd, "abc");
  CHECK(has(FORMAT("/proc/self/fdinfo/%d", fd), "pos:\t3\nflags:\t02100001\n"));
  int next = dup(fd);
  CHECK(dup2(open(FORMAT("/proc/self/fdinfo/%d", next), O_RDONLY), next) == next && read(next, name, 4) == 4);
}

static long number_after(const char *text, const char *label) {
  CHECK((text = strstr(text, label)));
  return atol(text + strlen(label));
}

static void memory_and_transfers(void) {
  uint64_t pairs[64][2] = {0}, random = 0;
  CHECK(read(open("/proc/self/auxv", O_RDONLY), pairs, sizeof pairs) > 0);
  for (int i = 0; pairs[i][0]; i++)
    random = pairs[i][0] == AT_RANDOM ? pairs[i][1] : random;
  CHECK(random == getauxval(AT_RANDOM));

  char *pages = mmap(NULL, 4 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mlock(pages + 4096, 2 * 4096) == 0);
  const char *locked = strstr(text_of("/proc/self/smaps"), FORMAT("%08lx-", pages + 4096));
  CHECK(locked && number_after(locked, "\nSize:") == 8 && number_after(locked, "\nRss:") == 8 &&
        number_after(locked, "\nLocked:") == 8);

  // Linux can be built without it.
  if (access("/proc/self/io", F_OK) == 0 || is_libos()) {
    long before = number_after(text_of("/proc/self/io"), "wchar:");
    CHECK(IN_CHILD(CHECK(write(open("/dev/null", O_WRONLY), pages, 1000) == 1000)) == 0);
    CHECK(number_after(text_of("/proc/self/io"), "wchar:") == before + 1000);
  }
}

static void inherited_settings(void) {
  int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_TRUNC);
  PUT(fd, "700\n");
  FAILS(write(fd, "1001", 4), EINVAL);
  FAILS(write(fd, "many", 4), EINVAL);
  CHECK(prctl(PR_SET_TIMERSLACK, 777) == 0);
  CHECK(IN_CHILD({
          int own = open("/proc/self/oom_score_adj", O_WRONLY);
          CHECK(has("/proc/self/oom_score_adj", "700\n"));
          CHECK(prctl(PR_SET_TIMERSLACK, 0) == 0 && has("/proc/self/timerslack_ns", "777\n"));
          become_user();
          FAILS(write(own, "-1000", 5), EACCES);
          PUT(own, "800");
          FAILS(open(FORMAT("/proc/%d/oom_score_adj", getppid()), O_WRONLY), EACCES);
        }) == 0);
}

static void unsettable_clock(void) {
  struct timespec now;
  become_user();
  CHECK(clock_gettime(CLOCK_REALTIME, &now) == 0);
  FAILS(clock_settime(CLOCK_REALTIME, &now), EPERM);
  FAILS(clock_settime(CLOCK_MONOTONIC, &now), EINVAL);
  FAILS(syscall(SYS_settimeofday, (long[]){now.tv_sec, 0}, NULL), EPERM);
  FAILS(syscall(SYS_settimeofday, (long[]){now.tv_sec, -1}, NULL), EINVAL);
}

// Asks for one link, and gives the type of the reply, or the error in it.
static int ask_for_link(int fd, int index, const char *name) {
  struct {
    uint32_t length;
    uint16_t type, flags;
    int sequence, port, family, index, unused[2];
    uint16_t attribute[2];
    char name[4];
  } request = {name ? sizeof request : 32, 18, 1, .index = index, .attribute = {4 + (name ? strlen(name) + 1 : 0), 3}};
  int reply[2048];
  strcpy(request.name, name ? name : "");
  CHECK(send(fd, &request, request.length, 0) == request.length && recv(fd, reply, sizeof reply, 0) >= 20);
  return (reply[1] & 0xFFFF) == 2 ? reply[4] : reply[1] & 0xFFFF;
}

static uint32_t port_of(int fd) {
  uint32_t address[3] = {AF_NETLINK};
  CHECK(bind(fd, (void *)address, sizeof address) == 0 &&
        getsockname(fd, (void *)address, &(socklen_t){sizeof address}) == 0);
  return address[1];
}

static void links(void) {
  int fd = socket(AF_NETLINK, SOCK_RAW, 0);
  CHECK(port_of(fd) == (uint32_t)getpid() && port_of(socket(AF_NETLINK, SOCK_RAW, 0)) != (uint32_t)getpid());
  CHECK(ask_for_link(fd, 1, NULL) == 16 && ask_for_link(fd, 0, "lo") == 16 && ask_for_link(fd, 0, NULL) == -EINVAL);
  CHECK(ask_for_link(fd, 99999, NULL) == -ENODEV && ask_for_link(fd, 0, "zz") == -ENODEV);
  CHECK(atoi(text_of("/sys/class/net/lo/ifindex")) == 1 && atoi(text_of("/sys/class/net/lo/mtu")) == 65536);
}

int main(void) {
  RUN(cpus);
  RUN(limits_and_counts);
  RUN(own_files);
  RUN(memory_and_transfers);
  RUN(inherited_settings);
  RUN(unsettable_clock);
  RUN(links);
}
