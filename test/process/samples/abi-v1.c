/* The source of the two programs beside it, which are never built again: see "Releases" in the manual. It uses each
 * part of ABI 1 with no C library, and exits with 42, or else with the number of the line that failed.
 *
 *   occlum-gcc -O2 -s -nostdlib -fno-stack-protector --guards=KIND abi-v1.c -o abi-v1-KIND */
#include <asm/prctl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define EXPECT(condition) ((condition) || call(SYS_exit_group, __LINE__, 0, 0, 0))

enum { RELEASE = 0x4003, HAS_RESTORER = 0x04000000, PAGE = 4096 };

static long call(long number, long a, long b, long c, long d) {
  register long fourth __asm__("r10") = d, fifth __asm__("r8") = -1, sixth __asm__("r9") = 0;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
                   : "rcx", "r11", "memory");
  return number;
}

static volatile int caught;

static void handler(int number) { caught = number; }

/* A relocation, and the target of an indirect call. */
static void (*volatile handler_pointer)(int) = handler;

void restorer(void);
__asm__(".text\n"
        "restorer: .occlum_return_label\n"
        "  mov $15, %eax\n"
        "  syscall\n"
        "  hlt\n"
        ".globl _start\n"
        "_start: mov %rsp, %rdi\n"
        "  call start\n"
        "  hlt\n");

static void signals(void) {
  handler_pointer(-1);
  EXPECT(caught == -1);
  long action[] = {(long)handler, HAS_RESTORER, (long)restorer, 0};
  EXPECT(call(SYS_rt_sigaction, SIGUSR1, (long)action, 0, 8) == 0);
  EXPECT(call(SYS_kill, call(SYS_getpid, 0, 0, 0, 0), SIGUSR1, 0, 0) == 0 && caught == SIGUSR1);
}

static void memory(void) {
  char *page = (char *)call(SYS_mmap, 0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS), *end = page;
  long count = PAGE;
  __asm__ volatile("rep stosb" : "+D"(end), "+c"(count) : "a"(7) : "memory");
  EXPECT(end == page + PAGE && page[PAGE - 1] == 7);

  char *thread_pointer;
  EXPECT(call(SYS_arch_prctl, ARCH_SET_FS, (long)page, 0, 0) == 0);
  __asm__ volatile("mov %%fs:0, %0" : "=r"(thread_pointer));
  EXPECT(thread_pointer == page);
  EXPECT(call(RELEASE, (long)page, PAGE, 0, 0) == 0);
}

static void instructions(void) {
  unsigned highest_leaf = 0, subleaf = 0;
  __asm__ volatile("cpuid" : "+a"(highest_leaf), "+c"(subleaf) : : "rbx", "rdx");
  EXPECT(highest_leaf >= 7);
  EXPECT(__builtin_ia32_rdtsc() != 0);
}

static void processes(void) {
#ifndef __occlum_mpx__
  int status;
  long child = call(SYS_fork, 0, 0, 0, 0);
  if (child == 0)
    call(SYS_exit_group, caught, 0, 0, 0);
  EXPECT(call(SYS_wait4, child, (long)&status, 0, 0) == child && status == SIGUSR1 << 8);
#endif
}

__attribute__((used)) static void start(long *stack) {
  EXPECT(stack[0] == 2);
  signals();
  memory();
  instructions();
  processes();
  EXPECT(call(SYS_write, 1, stack[2], 5, 0) == 5);
  call(SYS_exit_group, 42, 0, 0, 0);
}
