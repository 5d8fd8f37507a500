// Each kind of instruction does to shared memory what it does to private memory, at every place near a page's end.
// cflags: -march=x86-64-v3
#include "sharing.h"

// All that an instruction may read or change beside its operand. `p` is in RDI, and RCX counts.
struct state {
  uint64_t rax, rbx, rcx, rdx, rsi, rdi, flags;
  char vector[32];
};

#define FORM(name, text)                                                                                               \
  static void name(struct state *s) {                                                                                  \
    __asm__ volatile("vmovdqu %[v], %%ymm1; cmp %%rax, %%rdx;" text                                                    \
                     "; cld; vmovdqu %%ymm1, %[v]; lea -128(%%rsp), %%rsp;"                                            \
                     "pushf; pop %%r8; lea 128(%%rsp), %%rsp; mov %%r8, %[f]; vzeroupper"                              \
                     : "+a"(s->rax), "+b"(s->rbx), "+c"(s->rcx), "+d"(s->rdx), "+S"(s->rsi),                           \
                       "+D"(s->rdi), [f] "=m"(s->flags), [v] "+m"(s->vector)                                           \
                     :                                                                                                 \
                     : "r8", "xmm1", "memory", "cc");                                                                  \
  }

#define FORMS(X)                                                                                                       \
  X(load, "mov (%%rdi), %%rax")                                                                                        \
  X(load_to_base, "mov (%%rdi), %%edi")                                                                                \
  X(high_byte, "xchg %%dh, (%%rdi); add -1(%%rdi,%%rcx), %%bh")                                                        \
  X(store_base, "mov %%si, (%%rdi); movl $0x12345678, 2(%%rdi)")                                                       \
  X(carry, "adc %%rdx, (%%rdi); setc 9(%%rdi); cmovo (%%rdi), %%rbx")                                                  \
  X(shift, "rolw %%cl, (%%rdi); cmpb $3, (%%rdi)")                                                                     \
  X(multiply, "mulq (%%rdi); imul $77, (%%rdi), %%ebx; test %%eax, %%eax; cmp %%eax, %%ebx")                           \
  X(exchange, "mov (%%rdi), %%eax; cmpxchg %%ebx, (%%rdi); xadd %%rdx, (%%rdi)")                                       \
  X(vector, "vpaddb (%%rdi), %%ymm1, %%ymm1; vmovdqu %%ymm1, 3(%%rdi)")                                                \
  X(narrow_vector, "vpmovzxbd (%%rdi), %%ymm1; vpextrw $1, %%xmm1, 5(%%rdi); movhps %%xmm1, (%%rdi)")                  \
  X(masked, "vpmaskmovd (%%rdi), %%ymm1, %%ymm1; vpmaskmovd %%ymm1, %%ymm1, 1(%%rdi)")                                 \
  X(third_operand, "bzhi %%esi, (%%rdi), %%ebx; mulx (%%rdi), %%rsi, %%rax; cmp %%rax, %%rsi")                         \
  X(x87, "fildl (%%rdi); fstpt 2(%%rdi)")                                                                              \
  X(stack, "lea -128(%%rsp), %%rsp; pushq (%%rdi); popq 7(%%rdi); lea 128(%%rsp), %%rsp")                              \
  X(move_up, "rep movsb")                                                                                              \
  X(move_down, "std; rep movsl")                                                                                       \
  X(smear, "lea -3(%%rdi), %%rsi; rep movsw")                                                                          \
  X(fill, "rep stosb")                                                                                                 \
  X(fill_down, "std; rep stosq")                                                                                       \
  X(compare, "repe cmpsb")                                                                                             \
  X(search, "mov 9(%%rdi), %%al; repne scasb")                                                                         \
  X(single, "mov %%rdi, %%rsi; lodsw; lodsl; scasq")

FORMS(FORM)
#define ENTRY(name, text) {#name, name},
static const struct {
  const char *name;
  void (*run)(struct state *);
} forms[] = {FORMS(ENTRY)};

// The two pages at `start` stand for the same in a private copy at the same address, which is the reference.
static void compare_at(char *start, void (*remap)(char *)) {
  enum { PLACES = 40, SPAN = 1024 };
  static char pattern[SPAN], expected[PLACES][SPAN];
  static struct state states[PLACES];
  char *area = start + PAGE - SPAN / 2;
  for (int i = 0; i < SPAN; i++)
    pattern[i] = random();
  for (size_t form = 0; form < sizeof forms / sizeof *forms; form++)
    for (int is_shared = 0; is_shared < 2; is_shared++) {
      is_shared ? remap(start) : map_at(start, 2 * PAGE, RW, MAP_PRIVATE | MAP_ANON, -1, 0);
      for (int place = 0; place < PLACES; place++) {
        uint64_t at = (uint64_t)start + PAGE - 36 + place;
        struct state state = {0x1122334455667788 + place, 5, 19, 0x8000000000000001, at - 100, at};
        memcpy(state.vector, pattern + place, sizeof state.vector);
        memcpy(area, pattern, SPAN);
        forms[form].run(&state);
        state.flags &= 0x8C5;
        if (!is_shared) {
          states[place] = state;
          memcpy(expected[place], area, SPAN);
        } else if (memcmp(&state, &states[place], sizeof state) || memcmp(area, expected[place], SPAN)) {
          fprintf(stderr, "%s differs at %d\n", forms[form].name, place);
          _exit(1);
        }
      }
    }
}

static int file;
static void one_mapping(char *start) { map_at(start, 2 * PAGE, RW, MAP_SHARED, file, 0); }

static void ring(char *start) {
  map_at(start, PAGE, RW, MAP_SHARED, file, 0);
  map_at(start + PAGE, PAGE, RW, MAP_SHARED, file, 0);
}

static void private_then_shared(char *start) { map_at(start + PAGE, PAGE, RW, MAP_SHARED, file, PAGE); }
static void shared_then_private(char *start) { map_at(start, PAGE, RW, MAP_SHARED, file, PAGE); }

int main(void) {
  file = memory_file(2 * PAGE);
  map(2 * PAGE, RW, MAP_SHARED, file, 0);
  char *start = map(2 * PAGE, RW, MAP_PRIVATE | MAP_ANON, -1, 0);
  compare_at(start, one_mapping);
  compare_at(start, ring);
  compare_at(start, private_then_shared);
  compare_at(start, shared_then_private);
}
