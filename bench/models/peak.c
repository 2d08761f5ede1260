/* Prints one core's fp32 peak in GFLOP/s. bench/models/cpu.py builds it for the machine at hand. */
#include <stdio.h>
#include <time.h>

#if defined __AVX512F__
enum { LANES = 16, CHAINS = 24 };
#elif defined __AVX__
enum { LANES = 8, CHAINS = 12 };
#else
enum { LANES = 4, CHAINS = 16 };
#endif
enum { TURNS = 1 << 22, ROUNDS = 9 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

int main(void) {
    volatile float hidden = 0.5F;
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const vector half = (vector){0} + hidden;
        vector sums[CHAINS];
        for (int i = 0; i < CHAINS; i++) sums[i] = half * (float)i;
        const clock_t start = clock();
        for (int turn = 0; turn < TURNS; turn++)
#pragma GCC unroll 24
            for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * half + half;
        for (int i = 0; i < CHAINS; i++) hidden = sums[i][0] / 2;
        const double rate = 2e-9 * LANES * CHAINS * TURNS * CLOCKS_PER_SEC / (double)(clock() - start);
        if (rate > best) best = rate;
    }
    printf("%.1f\n", best);
    return 0;
}
