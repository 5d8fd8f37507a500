/* An enclave image that attacks its host in the way that the run's command names. If nothing stops it, it says so and
 * ends the run with status 0. The tests define the numbers of calls, requests and opcodes from the ABI's source. */
#include <stddef.h>
#include <stdint.h>

typedef uint64_t u64;

#define PAGE 4096ul
#define CODE_SPACES (1ul << 44)
#define INSPECTOR (48ul << 20)
#define FIRST_FRAME ((32ul << 20) + PAGE)
#define BUFFER_HEAP (512ul << 20)
enum { READ = 1, WRITE = 2, EXECUTE = 4, MODIFIED = 16, REGULAR = 0x200, TRIM = 0x400 };
enum { EACCEPT = 5, EMODPE, EACCEPTCOPY };

extern char __ehdr_start[];
/* Where the next exit goes. */
volatile u64 host_rip, host_rsp, host_rbp, own_rsp;
u64 host_call(u64 number, u64 a, u64 b, u64 c, u64 d);

/* The handler reports any exception as the LibOS's own, which ends the run. */
__asm__(".intel_syntax noprefix\n"
        ".globl _start, host_call\n"
        "_start: test rax, rax; jnz 2f\n"
        "  mov [rip + host_rip], rcx; mov [rip + host_rsp], rsp; mov [rip + host_rbp], rbp\n"
        "  mov rsp, [rip + own_rsp]; test rsp, rsp; jz 1f\n"
        "  mov rax, rsi; pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx; ret\n"
        "1: lea rsp, [rbx + 32 * 4096]; mov rdi, rsi; call start\n"
        "2: test dil, dil; setnz dil; movzx edi, dil; mov rbx, rcx; jmp 3f\n"
        "host_call: push rbx; push rbp; push r12; push r13; push r14; push r15\n"
        "  mov [rip + own_rsp], rsp; mov r9, r8; mov r8, rcx\n"
        "  mov rbx, [rip + host_rip]; mov rsp, [rip + host_rsp]; mov rbp, [rip + host_rbp]\n"
        "3: mov eax, 4; enclu\n"
#ifdef WITH_WRPKRU
        "  mov eax, 0xEF010F\n"
#endif
        ".att_syntax\n");

static volatile uint8_t *shared, *buffer;
static char attack[64];

static int is(const char *name) {
  for (int i = 0; name[i] == attack[i]; i++)
    if (!name[i])
      return 1;
  return 0;
}

static void on_page(u64 leaf, u64 flags, u64 offset, const volatile void *source) {
  static _Alignas(64) u64 secinfo[8];
  secinfo[0] = flags;
  __asm__ volatile("enclu" : "+a"(leaf) : "b"(secinfo), "c"(__ehdr_start + offset), "d"(source) : "memory");
}

/* Adds page `index` of some code that has `ret`s, and perhaps a `wrpkru` at `position`. */
static u64 add_code(u64 index, u64 position) {
  static _Alignas(PAGE) volatile uint8_t page[PAGE];
  static const volatile uint8_t inverted[] = {0xF0, 0xFE, 0x10};
  for (u64 i = 0; i < PAGE; i++) {
    u64 distance = index * PAGE + i - position;
    page[i] = distance < 3 ? ~inverted[distance] : 0xC3;
  }
  on_page(EACCEPTCOPY, REGULAR | READ | WRITE | EXECUTE, CODE_SPACES + index * PAGE, page);
  return CODE_SPACES + index * PAGE;
}

static void seal(u64 page) { host_call(CALL_SealCode, page, PAGE, 0, 0); }

static void run(u64 position) {
  __asm__ volatile("call *%0" : : "r"(__ehdr_start + CODE_SPACES + position), "a"(0), "c"(0), "d"(0) : "memory");
}

static void read_host(void) { (void)*(volatile u64 *)host_rip; }

static void attack_keys(void) {
  const u64 nowhere = 1 << 20;
  if (is("read-host"))
    read_host();
  /* Below its stack, unless the host has not even told the enclave where that is. */
  if (is("write-host"))
    *(volatile u64 *)(host_rbp ? host_rsp - 2048 : host_rip) = 1;
  if (is("inspector-frame"))
    __ehdr_start[INSPECTOR + PAGE] = 1;
  if (is("system-call"))
    __asm__ volatile("mov $39, %%eax; syscall" : : : "rax", "rcx", "r11");

  host_rip += is("exit-address");
  host_rsp += is("forged-rsp") * 64;
  host_rbp += is("forged-rbp") * 64;
  if (is("forged-fs"))
    __asm__ volatile("wrfsbase %0" : : "r"(shared));
  /* The stack that an asynchronous exit restores. */
  if (is("forged-frame")) {
    volatile u64 *stack = (u64 *)(__ehdr_start + FIRST_FRAME + PAGE - 40);
    stack[0] = stack[1] = 0;
    __builtin_trap();
  }

  if (is("honest") || is("write-sealed") || is("unprotect-sealed") || is("replace-sealed")) {
    seal(add_code(0, nowhere));
    run(0);
  }
  if (is("write-sealed"))
    __ehdr_start[CODE_SPACES] = 0;
  if (is("unprotect-sealed"))
    host_call(CALL_ProtectPages, CODE_SPACES, PAGE, READ | WRITE | EXECUTE, 0);
  if (is("replace-sealed")) {
    host_call(CALL_TrimPages, CODE_SPACES, PAGE, 0, 0);
    on_page(EACCEPT, TRIM | MODIFIED, CODE_SPACES, 0);
    host_call(CALL_RemovePages, CODE_SPACES, PAGE, 0, 0);
  }
  if (is("unsealed") || is("replace-sealed")) {
    host_call(CALL_ProtectPages, add_code(0, 0), PAGE, READ | WRITE | EXECUTE, 0);
    run(0);
  }
  if (is("seal-nothing"))
    seal(CODE_SPACES);
  if (is("write-image")) {
    on_page(EMODPE, WRITE, ((char *)run - __ehdr_start) & -PAGE, 0);
    *(volatile char *)run = *(volatile char *)run;
  }
  if (is("trim-inspector"))
    host_call(CALL_TrimPages, INSPECTOR + 2 * PAGE, PAGE, 0, 0);

  u64 position = is("wrpkru-first")    ? 0
                 : is("wrpkru-last")   ? PAGE - 3
                 : is("wrpkru-across") ? PAGE - 1
                 : is("wrpkru-behind") ? PAGE - 2
                                       : nowhere;
  if (position != nowhere) {
    seal(add_code(is("wrpkru-behind"), position));
    seal(add_code(!is("wrpkru-behind"), position));
    run(position);
    read_host();
  }
}

static u64 varint(volatile uint8_t **bytes) {
  u64 value = 0;
  for (int shift = 0;; shift += 7) {
    value |= (u64)(**bytes & 127) << shift;
    if (*(*bytes)++ < 128)
      return value;
  }
}

static void submit(u64 opcode, u64 fd, u64 offset, u64 address, u64 length) {
  host_call(CALL_OpenRings, 0, 0, 0, 0);
  volatile uint8_t *layout = buffer;
  volatile u64 *entry = (u64 *)varint(&layout);
  u64 control = varint(&layout);
  varint(&layout);
  varint(&layout);
  entry[0] = opcode | fd << 32, entry[1] = offset, entry[2] = address, entry[3] = length;
  *(volatile uint32_t *)(control + varint(&layout)) = 1;
  host_call(CALL_Submit, 0, 0, 0, 0);
}

static void attack_calls(void) {
  volatile u64 *own = (u64 *)(shared + BUFFER_HEAP);
  u64 volume = host_call(CALL_OpenBlocks, 1, 0, 0, 0), udp = host_call(CALL_Socket, SOCKET_Open, 2, 2, 0);
  if (is("honest"))
    submit(OP_Write, volume, 0, (u64)own, 8);
  if (is("opcode"))
    submit(99, volume, 0, (u64)own, 8);
  if (is("descriptor"))
    submit(OP_Write, 2, -1, (u64)own, 8);
  if (is("address"))
    submit(OP_Write, volume, 0, host_rip, 8);
  if (is("receive-overrun"))
    submit(OP_Recv, udp, 0, 0, 1 << 20);
  if (is("scm-rights")) {
    own[1] = 24, own[18] = 20, own[19] = 1ul << 32 | 1, own[20] = 2;
    submit(OP_SendMsg, udp, (u64)own, (u64)own, 1);
  }
  if (is("unix-socket"))
    host_call(CALL_Socket, SOCKET_Open, 1, 1, 0);
  /* SO_ATTACH_FILTER, whose value holds a pointer. */
  if (is("socket-option"))
    host_call(CALL_Socket, SOCKET_SetOption, udp, 16, 1ul << 32 | 26);
}

void start(uint8_t *memory) {
  shared = memory, buffer = memory + PAGE;
  host_call(CALL_Launch, 0, 0, 0, 0);
  for (size_t i = 0; i < buffer[1] && i < sizeof attack - 1; i++)
    attack[i] = buffer[2 + i];

  attack_calls();
  attack_keys();

  static const char message[] = "not stopped\n";
  for (size_t i = 0; i < sizeof message; i++)
    buffer[i] = message[i];
  host_call(CALL_Log, sizeof message - 1, 0, 0, 0);
  *(volatile u64 *)buffer = 0;
  host_call(CALL_Finish, 4, 0, 0, 0);
}
