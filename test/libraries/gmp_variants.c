/* Runs each CPU's version of GMP's basic routines on many sizes, and prints the operands and the results in hex.
   variants.h has a line VARIANT(SHAPE, OPERATION, SYMBOL) for each. */
#include <gmp.h>
#include <stdio.h>

enum { LARGEST = 20 };

static mp_limb_t a[LARGEST], b[LARGEST], result[2 * LARGEST + 1];

static void randomize(mp_limb_t *limbs, long count) {
  static mp_limb_t state = 1;
  while (count--) {
    state = state * 6364136223846793005 + 1442695040888963407;
    /* Runs of ones make long carries. */
    limbs[count] = state >> 62 ? state ^ state >> 32 : -1;
  }
}

static void print(const mp_limb_t *limbs, long count) {
  putchar(' ');
  while (count--)
    printf("%016lx", limbs[count]);
}

/* Each makes the call, and gives the result's size. What the routine returns becomes the top limb. */
#define TWO(f) (result[n] = f(result, a, b, n), n + 1)
#define LIMB(f) (mpn_copyi(result, b, n), result[n] = f(result, a, n, b[0]), n + 1)
#define SHIFT(f) (result[n] = f(result, a, n, n), n + 1)
#define ONE(f) (f(result, a, n), n)
#define PRODUCT(f) (f(result, a, n, b, (n + 1) / 2), n + (n + 1) / 2)
#define LOW_PRODUCT(f) (f(result, a, b, n), n)
#define SQUARE(f) (f(result, a, n), 2 * n)

#define VARIANT(shape, operation, symbol)                                                                              \
  for (long n = 1; n <= LARGEST; n++) {                                                                                \
    mp_limb_t symbol();                                                                                                \
    randomize(a, n);                                                                                                   \
    randomize(b, n);                                                                                                   \
    printf("%s %s %ld", #symbol, #operation, n);                                                                       \
    print(a, n);                                                                                                       \
    print(b, n);                                                                                                       \
    print(result, shape(symbol));                                                                                      \
    putchar('\n');                                                                                                     \
  }

int main(void) {
#include "variants.h"
}
