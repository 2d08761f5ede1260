#include "kernels/cpu/elementwise/readers.h"

const kiln_operand *kiln_operand_of(const kiln_expression *e, int input) {
    const kiln_operand *operand = e->operands;
    while (operand->binding != input) operand++;
    return operand;
}

bool kiln_is_matrix(const kiln_expression *e, const kiln_operand *operand) {
    for (int axis = 0; axis + 1 < e->row_rank; axis++)
        if (operand->row_strides[axis] != operand->row_strides[axis + 1] * e->row_shape[axis + 1]) return false;
    return !operand->columns && operand->column_stride == 1;
}

uint64_t kiln_readers_of(const kiln_step *step, int value) {
    uint64_t readers = 0;
    for (int i = value + 1; i < step->instruction_count; i++)
        for (int a = 0; a < kiln_scalar_arity(step->instructions[i].op); a++)
            if (step->instructions[i].arguments[a] == value) readers |= (uint64_t)1 << i;
    return readers & kiln_live_instructions(step);
}

int kiln_sole_reader(const kiln_step *step, int value) {
    const uint64_t readers = kiln_readers_of(step, value);
    return __builtin_popcountll(readers) == 1 ? __builtin_ctzll(readers) : -1;
}

int kiln_find_result(const kiln_step *step) {
    int result = -1;
    for (int i = 0; i < step->instruction_count; i++) {
        if (step->instructions[i].op != KILN_OP_RESULT) continue;
        if (result >= 0) return -1;
        result = i;
    }
    return result;
}
