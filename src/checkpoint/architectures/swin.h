/* What SwinIR passed on to HAT and DAT. */
#pragma once

#include "checkpoint/architectures/architectures.h"
#include "checkpoint/attention.h"

enum { CK_SWIN_LEAST_SIDE = 16 };

/* The side of the one size that an absolute position embedding allows; 0 if there is none. */
int64_t ck_swin_only_side(ck_module root);
/* The patch embedding, with its optional normalisation and absolute positions. */
ck_value ck_swin_embed(ck_module root, ck_value x);
/* The module has "qkv", "relative_position_bias_table" and "proj". */
ck_value ck_swin_attention(ck_module m, const ck_windows *windows, ck_value x);
/* x + mlp(norm2(x)) */
ck_value ck_swin_feed_forward(ck_module m, ck_value x);
/* The end of a residual group: one convolution, a bottleneck of three, or nothing. Then `shortcut` is added. */
ck_value ck_swin_close_group(ck_module m, const char *name, ck_value x, ck_value shortcut);
/* Any of the upsamplers, from the deep features to a picture of `channels`. */
ck_value ck_swin_reconstruct(ck_module root, ck_value x, int64_t channels);
