// Each comment has a part of the error that its line gives. No other line gives one.
// clang-format off
#include <occlum/shield.h>

SHIELD(refused);
SHIELD(again); // only one SHIELD
SHIELD_INBOX(0); // from 1 to 16777216

struct opaque;
struct linked { int value; struct linked *next; };
typedef struct { struct linked items[2]; } nested;
typedef union { int i; float f; } either;
struct bits { int low : 3; };
struct flexible { int count; char rest[]; };
struct nameless { struct { int x; } inner; };
struct wide { _Alignas(128) char c; };
typedef char *text;
typedef void (*callback)(int);

extern int shared; // share no variables
int unmarked(int *p); // parameter 'p' of 'unmarked': a pointer needs a mark
int disguised(text t); // a pointer needs a mark
int second_line(int fine,
                void *); // parameter 2 of 'second_line'
int calls_back(void (*f)(int)); // no callbacks
int calls_back_too(callback f); // no callbacks
int by_value(struct linked l); // field 'next' of 'struct linked': 'struct linked *' is a pointer
int deep(IN(1) const nested *n); // field 'items' of 'nested': field 'next'
int strings(IN(2) char **list); // is a pointer
int a_union(either e); // is a union
int bit_field(struct bits b); // bit-field
int flexible(IN(1) struct flexible *f); // no fixed size
int nameless(struct nameless n); // has no name
int wide(struct wide w); // aligned to 128
int undefined(IN(1) struct opaque *o); // HANDLE(struct opaque)
int too_long(long double x); // 'long double' cannot cross
int too_wide(unsigned __int128 x); // 'unsigned __int128' cannot cross
int variadic(int first, ...); // '...'
char *pointer_result(void); // its result: only a number
callback function_result(void); // its result
int defined(void) { return 0; } // make it static
int main(void); // choose another

int no_such_count(IN(n) const char *p); // its count, 'n', must be
int product(IN(w * h) const char *p, int w, int h); // its count, 'w * h', must be
int real_count(IN(n) const char *p, double n); // its count, 'n', must be
int own_count(IN(p) const char *p); // its count, 'p', must be
int negative(IN(-1) const char *p); // its count, '-1', must be
int huge(IN(1 << 23) const int *p); // it has 33554432 bytes
int constant_output(OUT(1) const int *p); // cannot be const
int bad_written(OUT(n, n) char *p, int n); // points to an integer
void no_result(OUT(4, return) char *p); // returns an integer
int one_count(OUT(4, n) char *p, OUT(4, n) char *q, int *n); // give each its own
int two_marks(IN(1) OUT(1) int *p); // more than one mark
int marked_number(IN(1) int n); // only a pointer takes a mark
int writable(STRING char *s); // STRING is for a 'const char *'
int open_handle(HANDLE(struct bits) h); // no caller can follow it
HANDLE(const struct opaque) constant_handle(void); // cannot be const

int words(int, int, int, int, int, int, int, int, int, int, int, int); // at most 11
int buffers(IN(1) int *a, IN(1) int *b, IN(1) int *c, IN(1) int *d, IN(1) int *e); // at most 4
int fine(void);
int fine(void); // declared twice
int fine_try(void); // clashes with 'fine'
