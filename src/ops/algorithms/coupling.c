#include "ops/algorithms/coupling.h"

#include <math.h>
#include <string.h>

/* The probabilities p minimise p' Q p. */
static void fill_quadratic_form(const double *pairs, int64_t n, double *q) {
    memset(q, 0, n * n * sizeof *q);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = i + 1; j < n; j++) {
            const double wins = *pairs++, loses = 1 - wins;
            q[i * n + i] += loses * loses;
            q[j * n + j] += wins * wins;
            q[i * n + j] = q[j * n + i] = -wins * loses;
        }
}

static double dot(const double *x, const double *y, int64_t n) {
    double sum = 0;
    for (int64_t i = 0; i < n; i++) sum += x[i] * y[i];
    return sum;
}

/* Stops where LIBSVM does, since the models were calibrated with it. */
static void couple(const double *pairs, int64_t classes, double *work, double *probabilities) {
    enum { MAX_SWEEPS = 100 };
    const int64_t n = classes;
    double *q = work, *qp = work + n * n, *p = probabilities;
    fill_quadratic_form(pairs, n, q);
    for (int64_t i = 0; i < n; i++) p[i] = 1 / (double)n;
    for (int sweep = 0; sweep < MAX_SWEEPS; sweep++) {
        for (int64_t i = 0; i < n; i++) qp[i] = dot(q + i * n, p, n);
        const double objective = dot(p, qp, n);
        double error = 0;
        for (int64_t i = 0; i < n; i++) error = fmax(error, fabs(qp[i] - objective));
        if (error < 0.005 / (double)n) return;
        for (int64_t i = 0; i < n; i++) { /* the best value for one class, and back to a sum of 1 */
            const double step = (dot(p, qp, n) - qp[i]) / q[i * n + i];
            p[i] += step;
            for (int64_t j = 0; j < n; j++) {
                qp[j] = (qp[j] + step * q[i * n + j]) / (1 + step);
                p[j] /= 1 + step;
            }
        }
    }
}

void kiln_couple_pairs(const kiln_step *step, void *const *data, int64_t first, int64_t end, void *workspace) {
    const int64_t pairs = step->inputs[0].shape[1], classes = step->output.shape[1];
    for (int64_t i = first; i < end; i++)
        couple((const double *)data[0] + i * pairs, classes, workspace, (double *)data[1] + i * classes);
}
