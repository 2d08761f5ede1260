#include "kernels/cpu/costs.h"
#include "kernels/cpu/paired_isa.h"
#include "kernels/cpu/simd/vector.h"

#define TEXT_NOW(name) #name
#define TEXT(name) TEXT_NOW(name)

extern const struct kiln_layer_loops PER_ISA(layers);

const kiln_isa PER_ISA(isa) = {
#ifdef __aarch64__
    .name = "neon",
#else
    .name = TEXT(KILN_ISA),
#endif
    .architecture = LANES == 16 ? 3 : LANES / 8,
    .lanes = LANES,
    .panel_width = LANES * PANEL_VECTORS,
    .seconds_per_multiply = LANES == 4 ? KILN_COST_FMA_NARROW : KILN_COST_FMA_WIDE,
    .move = PER_ISA(move),
    .find_loop = PER_ISA(find_loop),
    .find_comparison = PER_ISA(find_comparison),
    .find_conversion = PER_ISA(find_conversion),
    .multiply = PER_ISA(multiply),
    .multiply_narrow = PER_ISA(multiply_narrow),
    .shorten = PER_ISA(shorten),
    .widen = PER_ISA(widen),
    .multiply_short = PER_ISA(multiply_short),
    .narrow_line = PER_ISA(narrow_line),
    .widen_line = PER_ISA(widen_line),
    .find_stencil = PER_ISA(find_stencil),
    .stencil_sum = PER_ISA(stencil_sum),
    .stencil_maximum = PER_ISA(stencil_maximum),
    .winograd = PER_ISA(winograd),
    .normalize = PER_ISA(normalize),
    .softmax_panel = PER_ISA(softmax_panel),
    .select_masked = PER_ISA(select_masked),
    .row_energies = PER_ISA(row_energies),
    .reduce = PER_ISA(reduce),
    .find_range = PER_ISA(find_range),
    .sum_f64 = PER_ISA(sum_f64),
    .multiply_other = PER_ISA(multiply_other),
    .peak_rows = PER_ISA(peak_rows),
    .best_rows = PER_ISA(best_rows),
    .rank_rows = PER_ISA(rank_rows),
    .scan_rows = PER_ISA(scan_rows),
    .blend = PER_ISA(blend),
    .resample_line = PER_ISA(resample_line),
    .layers = &PER_ISA(layers),
#ifdef __AVX512F__
    .paired = &PER_ISA(paired_isa),
#endif
};
