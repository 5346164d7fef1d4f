/* The sampler of the paper, and the textbook coding. All three functions branch on secrets. */
#include "rlwe.h"

void lb_rlwe_noise_vartime(uint16_t out[LB_RLWE_BLOCK],
                           const uint8_t tape[LB_RLWE_BLOCK * LB_KY_TAPE_PER_SAMPLE])
{
    int32_t samples[LB_RLWE_BLOCK];
    lb_knuth_yao_lut_vartime(samples, LB_RLWE_BLOCK, tape, LB_RLWE_BLOCK * LB_KY_TAPE_PER_SAMPLE);
    for (unsigned i = 0; i < LB_RLWE_BLOCK; i++) {
        out[i] = (uint16_t)(samples[i] < 0 ? samples[i] + (int32_t)LB_NTT_Q : samples[i]);
    }
}

void lb_rlwe_add_message_vartime(lb_rlwe_poly poly, const uint8_t message[LB_RLWE_MESSAGE])
{
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        if (message[i / 8] >> i % 8 & 1) {
            poly[i] = (uint16_t)((poly[i] + LB_NTT_Q / 2) % LB_NTT_Q);
        }
    }
}

void lb_rlwe_decode_vartime(uint8_t message[LB_RLWE_MESSAGE], const lb_rlwe_poly poly)
{
    for (unsigned i = 0; i < LB_RLWE_MESSAGE; i++) {
        message[i] = 0;
    }
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        if (poly[i] > LB_NTT_Q / 4 && poly[i] <= 3 * LB_NTT_Q / 4) {
            message[i / 8] |= (uint8_t)(1u << i % 8);
        }
    }
}
