// Capabilities can be read, dropped and passed on, and each decides what it does on Linux.
#include "calls.h"

#include <sys/fsuid.h>
#include <sys/sem.h>
#include <sys/sysmacros.h>

enum {
  CHOWN,
  DAC_OVERRIDE,
  DAC_READ_SEARCH,
  FOWNER,
  FSETID,
  KILL,
  SETGID,
  SETUID,
  SETPCAP,
  NET_BIND_SERVICE = 10,
  IPC_OWNER = 15,
  SYS_CHROOT = 18,
  SYS_ADMIN = 21,
  SYS_NICE = 23,
  MKNOD = 27
};
enum { NO_ROOT = 1, NO_ROOT_LOCKED = 2, NO_SETUID_FIXUP = 4 };

static const char *program;

static void use_only(uint64_t effective) { CHECK(set_capabilities((Sets){effective, capabilities().permitted}) == 0); }

// The call fails with all capabilities but one, and succeeds with that one alone.
#define NEEDS(capability, call, error)                                                                                 \
  do {                                                                                                                 \
    use_only(capabilities().permitted & ~BIT(capability));                                                             \
    FAILS(call, error);                                                                                                \
    use_only(BIT(capability));                                                                                         \
    CHECK((call) >= 0);                                                                                                \
  } while (0)

static void versions_and_rules(void) {
  uint32_t header[] = {1, 0}, words[6] = {[3] = 7};
  CHECK(syscall(SYS_capget, header, NULL) == 0 && header[0] == CAPABILITIES_3);
  CHECK(syscall(SYS_capget, (uint32_t[]){0x19980330, getppid()}, words) == 0 && words[0] & BIT(KILL) && words[3] == 7);
  FAILS(syscall(SYS_capget, (uint32_t[]){CAPABILITIES_3, -1}, words), EINVAL);
  FAILS(syscall(SYS_capget, (uint32_t[]){CAPABILITIES_3, INT_MAX}, words), ESRCH);
  FAILS(syscall(SYS_capget, header, BAD), EFAULT);
  FAILS(syscall(SYS_capset, (uint32_t[]){CAPABILITIES_3, getppid()}, words), EPERM);
  CHECK(set_capabilities((Sets){BIT(KILL), BIT(KILL) | BIT(CHOWN), BIT(FOWNER)}) == 0);
  CHECK(has("/proc/self/status", "CapInh:\t0000000000000008\nCapPrm:\t0000000000000021\nCapEff:\t0000000000000020\n"));
  FAILS(set_capabilities((Sets){BIT(SETUID), BIT(KILL)}), EPERM);
  FAILS(set_capabilities((Sets){0, BIT(SETUID)}), EPERM);
  FAILS(set_capabilities((Sets){0, 0, BIT(SETUID)}), EPERM);
  FAILS(prctl(PR_CAPBSET_DROP, KILL), EPERM);
  FAILS(prctl(PR_SET_SECUREBITS, NO_ROOT), EPERM);
  FAILS(prctl(PR_CAPBSET_READ, atol(text_of("/proc/sys/kernel/cap_last_cap")) + 1), EINVAL);
  // Its parent is root too, but is permitted more.
  FAILS(setpriority(PRIO_PROCESS, getppid(), 19), EPERM);
  FAILS(readlink(FORMAT("/proc/%d/cwd", getppid()), (char *)words, sizeof words), EACCES);
}

static void each_has_its_use(void) {
  CHECK(mkdir("theirs", 0700) == 0 && close(creat("theirs/file", 0600)) == 0 && close(creat("file", 0600)) == 0);
  CHECK(chown("theirs/file", USER, USER) == 0 && chown("theirs", USER, USER) == 0);
  NEEDS(CHOWN, chown("file", USER, USER), EPERM);
  NEEDS(FOWNER, chmod("file", 0640), EPERM);
  NEEDS(DAC_OVERRIDE, open("file", O_WRONLY), EACCES);
  NEEDS(MKNOD, mknod("null", S_IFCHR | 0600, makedev(1, 3)), EPERM);
  NEEDS(SYS_CHROOT, chroot("/"), EPERM);
  NEEDS(SYS_NICE, setpriority(PRIO_PROCESS, 0, -1), EACCES);
  NEEDS(SETGID, syscall(SYS_setgroups, 0, NULL), EPERM);
  use_only(BIT(DAC_READ_SEARCH));
  CHECK(open("theirs/file", O_RDONLY) >= 0);
  FAILS(unlink("theirs/file"), EACCES);
  use_only(0);
  FAILS(open("theirs/file", O_RDONLY), EACCES);
  CHECK(access("theirs/file", W_OK) == 0);

  int set = semget(IPC_PRIVATE, 1, 0), ready[2];
  NEEDS(IPC_OWNER, semctl(set, 0, GETVAL), EACCES);
  CHECK(semctl(set, 0, IPC_RMID) == 0 && pipe(ready) == 0);
  if (atoi(text_of("/proc/sys/net/ipv4/ip_unprivileged_port_start")) > 1023) {
    Address low = address_of("127.0.0.77", htons(1023));
    use_only(capabilities().permitted & ~BIT(NET_BIND_SERVICE));
    FAILS(bind(new_socket(SOCK_DGRAM), AT(low)), EACCES);
  }
  use_only(capabilities().permitted);
  pid_t other = CHILD(become_user(); PUT(ready[1], "x"); alarm(20); pause());
  GET(ready[0], "x");
  NEEDS(KILL, kill(other, SIGKILL), EPERM);
  NEEDS(SETUID, seteuid(USER), EPERM);
}

static void follow_the_user(void) {
  Sets all = capabilities();
  CHECK(seteuid(USER) == 0 && capabilities().effective == 0 && capabilities().permitted == all.permitted);
  CHECK(seteuid(0) == 0 && capabilities().effective == all.permitted);
  AS_USER(CHECK(capabilities().permitted == 0));
  CHECK(IN_CHILD(CHECK(prctl(PR_SET_SECUREBITS, NO_SETUID_FIXUP) == 0); become_user();
                 CHECK(capabilities().effective == all.permitted)) == 0);
  CHECK(prctl(PR_SET_KEEPCAPS, 1) == 0 && prctl(PR_GET_KEEPCAPS) == 1);
  become_user();
  CHECK(capabilities().effective == 0 && capabilities().permitted == all.permitted);
}

static void exec_expecting(uint64_t set) { CHECK(execl("/proc/self/exe", program, FORMAT("%lx", set), NULL) == 0); }

static void root_gets_the_bounding_set(void) {
  uint64_t all = capabilities().permitted;
  CHECK(prctl(PR_CAPBSET_DROP, KILL) == 0 && prctl(PR_CAPBSET_READ, KILL) == 0 && prctl(PR_CAPBSET_READ, CHOWN) == 1);
  FAILS(set_capabilities((Sets){all, all, BIT(KILL)}), EPERM);
  CHECK(set_capabilities((Sets){0}) == 0);
  exec_expecting(all & ~BIT(KILL));
}

static void no_new_privileges(void) {
  CHECK(set_capabilities((Sets){0, BIT(KILL)}) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0);
  exec_expecting(BIT(KILL));
}

static void root_without_privileges(void) {
  CHECK(prctl(PR_SET_SECUREBITS, NO_ROOT | NO_ROOT_LOCKED) == 0 && prctl(PR_GET_SECUREBITS) == 3);
  FAILS(prctl(PR_SET_SECUREBITS, NO_ROOT_LOCKED), EPERM);
  FAILS(prctl(PR_SET_SECUREBITS, NO_ROOT), EPERM);
  exec_expecting(0);
}

static void a_user_keeps_the_ambient_set(void) {
  const uint64_t kept = BIT(NET_BIND_SERVICE) | BIT(KILL);
  CHECK(prctl(PR_SET_KEEPCAPS, 1) == 0);
  become_user();
  FAILS(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, (long)KILL, 0L, 0L), EPERM);
  CHECK(set_capabilities((Sets){0, kept, kept}) == 0 &&
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, (long)KILL, 0L, 0L) == 0);
  CHECK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, (long)KILL, 0L, 0L) == 1);
  exec_expecting(BIT(KILL));
}

static void *use_files_as_user(void *unused) {
  struct stat status;
  CHECK(setfsgid(USER) == 0 && setfsuid(USER) == 0 && setfsuid(-1) == USER);
  CHECK(!(capabilities().effective & BIT(DAC_OVERRIDE)) && capabilities().effective & BIT(KILL));
  CHECK(has("/proc/thread-self/status", "Uid:\t0\t0\t0\t54321\n"));
  FAILS(open("secret", O_RDONLY), EACCES);
  CHECK(fstat(creat("made", 0600), &status) == 0 && status.st_uid == USER && status.st_gid == USER);
  return unused;
}

static void ids_for_files(void) {
  CHECK(chmod(".", 0777) == 0 && creat("secret", 0600) >= 0);
  in_thread(use_files_as_user);
  CHECK(setfsuid(-1) == 0 && open("secret", O_RDONLY) >= 0);
  AS_USER(CHECK(setfsuid(0) == USER && setfsuid(-1) == USER));
}

int main(int count, char **arguments) {
  if (count > 1) {
    uint64_t expected = strtoul(arguments[1], NULL, 16);
    CHECK(capabilities().effective == expected && capabilities().permitted == expected && prctl(PR_GET_KEEPCAPS) == 0);
    return 0;
  }
  program = arguments[0];
  RUN(versions_and_rules);
  RUN(each_has_its_use);
  RUN(follow_the_user);
  RUN(root_gets_the_bounding_set);
  RUN(no_new_privileges);
  RUN(root_without_privileges);
  RUN(a_user_keeps_the_ambient_set);
  RUN(ids_for_files);
}
