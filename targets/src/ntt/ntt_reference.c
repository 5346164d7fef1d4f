#include "ntt.h"
#include "ntt_table.h"

void lb_ntt_reference_vartime(uint16_t poly[LB_NTT_N])
{
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        poly[i] = (uint16_t)((uint32_t)poly[i] * lb_ntt_psi_powers[i] % LB_NTT_Q);
    }
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        unsigned j = lb_ntt_reversed[i];
        if (i < j) {
            uint16_t swapped = poly[i];
            poly[i] = poly[j];
            poly[j] = swapped;
        }
    }
    for (unsigned half = 1; half < LB_NTT_N; half *= 2) {
        for (unsigned j = 0; j < half; j++) {
            uint32_t twiddle = lb_ntt_psi_powers[LB_NTT_N / half * j];
            for (unsigned k = j; k < LB_NTT_N; k += 2 * half) {
                uint32_t u = poly[k], v = poly[k + half] * twiddle % LB_NTT_Q;
                uint32_t sum = u + v, difference = u + LB_NTT_Q - v;
                if (sum >= LB_NTT_Q) {
                    sum -= LB_NTT_Q;
                }
                if (difference >= LB_NTT_Q) {
                    difference -= LB_NTT_Q;
                }
                poly[k] = (uint16_t)sum;
                poly[k + half] = (uint16_t)difference;
            }
        }
    }
}
