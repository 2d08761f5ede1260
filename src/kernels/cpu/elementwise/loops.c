#include "kernels/cpu/elementwise/loops.h"

#include <tgmath.h>

#define f_abs fabs
#define f_floor floor
#define f_ceil ceil
#define f_rint rint
#define f_sqrt sqrt
#define f_exp exp
#define f_log log
#define f_sin sin
#define f_cos cos
#define f_tan tan
#define f_asin asin
#define f_acos acos
#define f_atan atan
#define f_tanh tanh
#define f_erf erf
#define f_fmod fmod
#define f_pow pow
#define f_isnan isnan

#define EACH(i, count) for (int64_t i = 0; (i) < (count); (i)++)

#define CHOSEN UINT64_MAX

#define FLOAT FORMULA
#define SIGNED(name, formula)
#define UNSIGNED(name, formula)

#define NUMBER float
#define LOOPS f32_loops
#include "kernels/cpu/elementwise/loops_template.h"

#define NUMBER double
#define LOOPS f64_loops
#include "kernels/cpu/elementwise/loops_template.h"

#undef FLOAT
#undef SIGNED
#define FLOAT(name, formula)
#define SIGNED FORMULA

#define NUMBER int32_t
#define UNSIGNED_NUMBER uint32_t
#define BITS 32
#define LOOPS i32_loops
#include "kernels/cpu/elementwise/loops_template.h"

#define NUMBER int64_t
#define UNSIGNED_NUMBER uint64_t
#define BITS 64
#define LOOPS i64_loops
#include "kernels/cpu/elementwise/loops_template.h"

#undef SIGNED
#undef UNSIGNED
#define SIGNED(name, formula)
#define UNSIGNED FORMULA

#define NUMBER uint32_t
#define UNSIGNED_NUMBER uint32_t
#define BITS 32
#define LOOPS u32_loops
#include "kernels/cpu/elementwise/loops_template.h"

#define NUMBER uint64_t
#define UNSIGNED_NUMBER uint64_t
#define BITS 64
#define LOOPS u64_loops
#include "kernels/cpu/elementwise/loops_template.h"

kiln_loop *kiln_loop_find(kiln_scalar_op op, kiln_type compute_type) {
    switch (compute_type) {
    case KILN_F32: return f32_loops[op];
    case KILN_F64: return f64_loops[op];
    case KILN_I32: return i32_loops[op];
    case KILN_I64: return i64_loops[op];
    case KILN_U32: return u32_loops[op];
    case KILN_U64: return u64_loops[op];
    default: return NULL;
    }
}
