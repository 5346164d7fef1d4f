/* The product by NTT, for a file that defines how to multiply. P is the prime.
 *
 * P - 1 has no factor 512, so six layers leave 64 products of four coefficients. Layers are run two
 * at a time, which halves the loads and stores.
 */
#ifndef LB_SABER_TRANSFORM_H
#define LB_SABER_TRANSFORM_H

#include "lb_ct.h"
#include "lb_wipe.h"
#include "saber.h"
#include "saber_table.h"

/* Return a b / 2^32 mod P, of size at most |a b| / 2^32 + P/2 + 200. Ranges: |a| < 2^30, |b| <
 * 2^27. */
static inline int32_t montgomery(int32_t a, int32_t b);

/* Return the sum of a[i] b[-i] / 2^32 mod P over i < 4, of size below 3 P. Ranges: both below 2^27.
 */
static inline int32_t montgomery_sum(const int32_t *a, const int32_t *b);

/* Return x mod P, of size below 0.52 P. Ranges: |x| < 4 P. */
static inline int32_t shrink(int32_t x)
{
    return x - (((x >> 16) * 171 + (1 << 15)) >> 16) * LB_SABER_PRIME;
}

/* Each layer adds less than 0.52 P to a size, so all stay below 2^27. */
static void forward(int32_t poly[LB_SABER_N])
{
    for (unsigned quarter = LB_SABER_N / 4, k = 1; quarter >= 4; quarter /= 4, k *= 2) {
        for (int32_t *x = poly; x < poly + LB_SABER_N; x += 3 * quarter, k++) {
            int32_t outer = lb_saber_roots[k];
            int32_t left = lb_saber_roots[2 * k], right = lb_saber_roots[2 * k + 1];
            for (int32_t *end = x + quarter; x < end; x++) {
                int32_t c = montgomery(x[2 * quarter], outer),
                        d = montgomery(x[3 * quarter], outer);
                int32_t low = montgomery(x[quarter] + d, left),
                        high = montgomery(x[quarter] - d, right);
                int32_t sum = x[0] + c, difference = x[0] - c;
                x[0] = sum + low;
                x[quarter] = sum - low;
                x[2 * quarter] = difference + high;
                x[3 * quarter] = difference - high;
            }
        }
    }
}

/* Undo forward(), but for a factor of 64. Sizes below 0.52 P stay below 34 P, which is under 2^30.
 * The inverse of a root is minus the root that mirrors it in its layer. */
static void inverse(int32_t poly[LB_SABER_N])
{
    for (unsigned quarter = 4, k = 31; quarter < LB_SABER_N; quarter *= 4, k /= 2) {
        for (int32_t *x = poly; x < poly + LB_SABER_N; x += 3 * quarter, k--) {
            int32_t outer = lb_saber_roots[k];
            int32_t left = lb_saber_roots[2 * k + 1], right = lb_saber_roots[2 * k];
            for (int32_t *end = x + quarter; x < end; x++) {
                int32_t a = x[0] + x[quarter], b = montgomery(x[quarter] - x[0], left);
                int32_t c = x[2 * quarter] + x[3 * quarter];
                int32_t d = montgomery(x[3 * quarter] - x[2 * quarter], right);
                x[0] = a + c;
                x[quarter] = b + d;
                x[2 * quarter] = montgomery(c - a, outer);
                x[3 * quarter] = montgomery(d - b, outer);
            }
        }
    }
}

/* sum += a b / 2^32, modulo x^4 - root in each block. */
static void multiply_add(int32_t sum[LB_SABER_N], const int32_t *a, const int32_t *b)
{
    int32_t wrapped[7]; /* the coefficients of x^-3 to x^3 in b, where x^-4 stands for the root */
    for (unsigned block = 0; block < LB_SABER_N / 4; block++, sum += 4, a += 4, b += 4) {
        int32_t root = lb_saber_roots[32 + block / 2] * (block % 2 ? -1 : 1);
        wrapped[0] = montgomery(b[1], root);
        wrapped[1] = montgomery(b[2], root);
        wrapped[2] = montgomery(b[3], root);
        wrapped[3] = b[0], wrapped[4] = b[1], wrapped[5] = b[2], wrapped[6] = b[3];
        for (unsigned i = 0; i < 4; i++) {
            sum[i] = shrink(sum[i] + montgomery_sum(a, wrapped + 3 + i));
        }
    }
    LB_WIPE(wrapped);
}

static inline void inner_product(uint16_t out[LB_SABER_N], const uint16_t *a, const int8_t *s,
                                 size_t rank)
{
    LB_SABER_ASSERT_RANGES(a, s, rank);
    int32_t sum[LB_SABER_N] = {0}, large[LB_SABER_N], small[LB_SABER_N];
    for (; rank > 0; rank--, a += LB_SABER_N, s += LB_SABER_N) {
        for (unsigned i = 0; i < LB_SABER_N; i++) {
            /* Centred, the true sum is at most 256 * 4096 * 12 in size: 128 short of P/2. */
            large[i] = (int32_t)(a[i] ^ LB_SABER_Q / 2) - (int32_t)LB_SABER_Q / 2;
            small[i] = s[i];
        }
        forward(large);
        forward(small);
        multiply_add(sum, large, small);
    }
    inverse(sum);
    for (unsigned i = 0; i < LB_SABER_N; i++) {
        uint32_t residue = lb_ct_lift(montgomery(sum[i], LB_SABER_SCALE), LB_SABER_PRIME);
        uint32_t is_negative = lb_ct_mask_u32(lb_ct_less_u31(LB_SABER_PRIME / 2, residue));
        out[i] = (uint16_t)((residue - (is_negative & LB_SABER_PRIME)) % LB_SABER_Q);
    }
    LB_WIPE(sum);
    LB_WIPE(small);
}

#endif
