/* Real-ESRGAN's SRVGGNetCompact: a plain stack of convolutions, added to the enlarged input. */
#include "checkpoint/architectures/architectures.h"

ck_value ck_compact(ck_module root) {
    const ck_value input = ck_input(root, (ck_picture_form){.channels = ck_filter_of(root, "body.0").inputs});
    const int last = ck_length(root, "body") - 1;
    ck_value x = input;
    for (int i = 0; i < last; i += 2) {
        x = ck_conv(root, ck_format(root.graph, "body.%d", i), x);
        x = ck_prelu(root, ck_format(root.graph, "body.%d", i + 1), x);
    }
    x = ck_conv_to_picture(root, ck_format(root.graph, "body.%d", last), x, input.channels);
    return ck_add(x, ck_upsample_nearest(input, (int64_t)x.scale));
}
