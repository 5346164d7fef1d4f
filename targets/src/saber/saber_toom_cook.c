/* All arithmetic is modulo 2^16. Interpolation divides by 8, which leaves the 13 bits that count.
 */
#include "lb_wipe.h"
#include "saber.h"

#define PART (LB_SABER_N / 4)
#define POINTS 7
#define SMALLEST (PART / 4)

/* product[2 SMALLEST] = a b. Four coefficients of b stay in registers, with the sums under way. */
static void schoolbook(uint16_t *restrict product, const uint16_t *a, const uint16_t *b,
                       uint16_t *restrict spare)
{
    (void)spare;
    for (unsigned i = 0; i < SMALLEST; i++) {
        product[i] = 0;
    }
    for (unsigned j = 0; j < SMALLEST; j += 4, product += 4) {
        uint32_t b0 = b[j], b1 = b[j + 1], b2 = b[j + 2], b3 = b[j + 3];
        uint32_t first = 0, second = 0, third = 0;
#pragma GCC unroll 16
        for (unsigned i = 0; i < SMALLEST; i++) {
            product[i] = (uint16_t)(product[i] + first + a[i] * b0);
            first = second + a[i] * b1;
            second = third + a[i] * b2;
            third = a[i] * b3;
        }
        product[SMALLEST] = (uint16_t)first;
        product[SMALLEST + 1] = (uint16_t)second;
        product[SMALLEST + 2] = (uint16_t)third;
        product[SMALLEST + 3] = 0;
    }
}

typedef void multiplier(uint16_t *restrict product, const uint16_t *a, const uint16_t *b,
                        uint16_t *restrict spare);

/* product[4 half] = a b, from three products by `inner`. `spare` has room for 4 half, and then for
 * what `inner` needs. */
static inline void karatsuba(uint16_t *restrict product, const uint16_t *a, const uint16_t *b,
                             unsigned half, uint16_t *restrict spare, multiplier *inner)
{
    uint16_t *low = product, *high = product + 2 * half, *middle = spare + 2 * half;
    for (unsigned i = 0; i < half; i++) {
        spare[i] = (uint16_t)(a[i] + a[half + i]);
        spare[half + i] = (uint16_t)(b[i] + b[half + i]);
    }
    inner(low, a, b, spare + 4 * half);
    inner(high, a + half, b + half, spare + 4 * half);
    inner(middle, spare, spare + half, spare + 4 * half);
    for (unsigned i = 0; i < half; i++) {
        uint32_t shared = (uint32_t)low[half + i] - high[i];
        low[half + i] = (uint16_t)(middle[i] - low[i] + shared);
        high[i] = (uint16_t)(middle[half + i] - high[half + i] - shared);
    }
}

static void multiply_half(uint16_t *restrict product, const uint16_t *a, const uint16_t *b,
                          uint16_t *restrict spare)
{
    karatsuba(product, a, b, PART / 4, spare, schoolbook);
}

/* The values of p0 + p1 y + p2 y^2 + p3 y^3 at 0, 1, -1, 1/2 and -1/2 (times 8), 2 and infinity. */
static inline void evaluate(uint16_t at[POINTS][PART], unsigned i, uint32_t p0, uint32_t p1,
                            uint32_t p2, uint32_t p3)
{
    at[0][i] = (uint16_t)p0;
    at[1][i] = (uint16_t)(p0 + p2 + (p1 + p3));
    at[2][i] = (uint16_t)(p0 + p2 - (p1 + p3));
    at[3][i] = (uint16_t)(8 * p0 + 2 * p2 + (4 * p1 + p3));
    at[4][i] = (uint16_t)(8 * p0 + 2 * p2 - (4 * p1 + p3));
    at[5][i] = (uint16_t)(p0 + 2 * p1 + 4 * p2 + 8 * p3);
    at[6][i] = (uint16_t)p3;
}

/* Turn the values of c0 + c1 y + ... + c6 y^6 at those points into its coefficients, in place. */
static void interpolate(uint16_t w[POINTS][2 * PART])
{
    const uint32_t third = 43691, ninth = 36409, fifteenth = 61167;
    for (unsigned i = 0; i < 2 * PART; i++) {
        uint32_t c0 = w[0][i], c6 = w[6][i], one = w[1][i], half = w[3][i];
        uint32_t even = (one + w[2][i]) / 2 - c0 - c6;                 /* c2 + c4 */
        uint32_t even_half = (half + w[4][i] - 128 * c0 - 2 * c6) / 8; /* 4 c2 + c4 */
        uint32_t c2 = (even_half - even) * third, c4 = even - c2;
        uint32_t odd = (one - w[2][i]) / 2;                                 /* c1 + c3 + c5 */
        uint32_t odd_half = (half - w[4][i]) / 4;                           /* 16 c1 + 4 c3 + c5 */
        uint32_t odd_two = (w[5][i] - c0 - 4 * c2 - 16 * c4 - 64 * c6) / 2; /* c1 + 4 c3 + 16 c5 */
        uint32_t c3 = (17 * odd - odd_half - odd_two) * ninth;
        uint32_t c1 = (odd - c3 + (odd_half - odd_two) * fifteenth) / 2;
        w[1][i] = (uint16_t)c1;
        w[2][i] = (uint16_t)c2;
        w[3][i] = (uint16_t)c3;
        w[4][i] = (uint16_t)c4;
        w[5][i] = (uint16_t)(odd - c3 - c1);
    }
}

/* Products are summed at the seven points, and interpolated once. */
void lb_saber_toom_cook(uint16_t out[LB_SABER_N], const uint16_t *a, const int8_t *s, size_t rank)
{
    LB_SABER_ASSERT_RANGES(a, s, rank);
    uint16_t a_at[POINTS][PART], s_at[POINTS][PART], w[POINTS][2 * PART], product[2 * PART];
    uint16_t spare[3 * PART];
    for (size_t term = 0; term < rank; term++, a += LB_SABER_N, s += LB_SABER_N) {
        for (unsigned i = 0; i < PART; i++) {
            evaluate(a_at, i, a[i], a[PART + i], a[2 * PART + i], a[3 * PART + i]);
            evaluate(s_at, i, (uint32_t)s[i], (uint32_t)s[PART + i], (uint32_t)s[2 * PART + i],
                     (uint32_t)s[3 * PART + i]);
        }
        for (unsigned point = 0; point < POINTS; point++) {
            karatsuba(term ? product : w[point], a_at[point], s_at[point], PART / 2, spare,
                      multiply_half);
            for (unsigned i = 0; term && i < 2 * PART; i++) {
                w[point][i] = (uint16_t)(w[point][i] + product[i]);
            }
        }
    }
    interpolate(w);

    /* y = x^PART, and y^4 = -1. Each coefficient's upper half spills into the next power of y. */
    for (unsigned i = 0, upper = PART; i < PART; i++, upper++) {
        out[i] = (uint16_t)(w[0][i] - w[3][upper] - w[4][i]) % LB_SABER_Q;
        out[PART + i] = (uint16_t)(w[0][upper] + w[1][i] - w[4][upper] - w[5][i]) % LB_SABER_Q;
        out[2 * PART + i] = (uint16_t)(w[1][upper] + w[2][i] - w[5][upper] - w[6][i]) % LB_SABER_Q;
        out[3 * PART + i] = (uint16_t)(w[2][upper] + w[3][i] - w[6][upper]) % LB_SABER_Q;
    }
    LB_WIPE(s_at);
    LB_WIPE(w);
    LB_WIPE(product);
    LB_WIPE(spare);
}
