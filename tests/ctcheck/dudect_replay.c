/* Feed dudect.h recorded times, as lines of "class time", and print its result. With an argument,
 * time a real loop instead, which that many more turns make leaky. */
#define DUDECT_IMPLEMENTATION
#include "dudect.h"

static unsigned extra;

void prepare_inputs(dudect_config_t *c, uint8_t *input_data, uint8_t *classes)
{
    for (size_t i = 0; i < c->number_measurements; i++) {
        input_data[i] = classes[i] = randombit();
    }
}

uint8_t do_one_computation(uint8_t *data)
{
    for (volatile unsigned turn = 0; turn < 50 + extra * data[0]; turn++) {
    }
    return 0;
}

int main(int argc, char **argv)
{
    dudect_ctx_t ctx;
    dudect_config_t config = {1, 5000};
    if (dudect_init(&ctx, &config)) {
        return 2;
    }
    if (argc > 1) {
        extra = (unsigned)atoi(argv[1]);
        for (int batch = 0; batch < 6 && dudect_main(&ctx) != DUDECT_LEAKAGE_FOUND; batch++) {
        }
    } else {
        long long label, time;
        while (scanf("%lld %lld", &label, &time) == 2) {
            dudect_record(&ctx, time, (uint8_t)label);
        }
        dudect_result_t result = dudect_result(&ctx);
        printf("%.17g %d %.17g %.17g\n", result.t, result.order, result.kept, result.effect);
    }
    return dudect_free(&ctx);
}
