"""Small networks of every architecture and variant: the name of spandrel's class, its arguments, and picture sizes."""

SWIN = dict(img_size=32, embed_dim=24, depths=[2], num_heads=[2], window_size=8, mlp_ratio=2.0)
HAT = dict(embed_dim=24, depths=[2], num_heads=[2], window_size=8, squeeze_factor=6, mlp_ratio=2.0, num_feat=16)
DAT = dict(embed_dim=64, depth=[3], num_heads=[4], expansion_factor=2.0, upsampler="pixelshuffledirect")
RRDB = dict(num_filters=16, num_blocks=1)
PLK = dict(dim=16, n_blocks=2)
ODD, TINY = (19, 27), (3, 1)

CONFIGURATIONS = {
    "esrgan": ("ESRGAN", dict(RRDB, num_blocks=2, scale=4), [(11, 13), (1, 1)]),
    "esrgan_plus": ("ESRGAN", dict(RRDB, scale=1, plus=True, in_nc=1, out_nc=1), [ODD]),
    "esrgan_later_names": ("ESRGAN", dict(RRDB, scale=8, in_nc=4, out_nc=4), [(5, 7)]),
    "esrgan_basicsr_x2": ("ESRGAN", dict(RRDB, scale=4, in_nc=12, shuffle_factor=2), [(13, 18), TINY]),
    "esrgan_basicsr_x1": ("ESRGAN", dict(RRDB, scale=4, in_nc=48, shuffle_factor=4), [ODD]),
    "compact": ("Compact", dict(num_feat=24, num_conv=3, upscale=4), [ODD, TINY]),
    "compact_gray": ("Compact", dict(num_in_ch=1, num_out_ch=1, num_feat=7, num_conv=1, upscale=3), [ODD]),
    "compact_rgba": ("Compact", dict(num_in_ch=4, num_out_ch=4, num_feat=8, num_conv=1, upscale=2), [ODD]),
    "compact_x1": ("Compact", dict(num_feat=8, num_conv=0, upscale=1), [ODD]),
    "span": ("SPAN", dict(num_in_ch=3, num_out_ch=3, feature_channels=12, upscale=2), [ODD]),
    "span_no_norm": ("SPAN", dict(num_in_ch=1, num_out_ch=1, feature_channels=10, upscale=3, norm=False), [ODD]),
    "realplksr": ("RealPLKSR", dict(PLK, upscaling_factor=4), [ODD, TINY]),
    "realplksr_layer_norm": ("RealPLKSR", dict(PLK, upscaling_factor=2, layer_norm=True, use_ea=False), [ODD]),
    "dysample_x4": ("RealPLKSR", dict(PLK, upscaling_factor=4, dysample=True, kernel_size=13), [ODD]),
    "dysample_x3": ("RealPLKSR", dict(PLK, upscaling_factor=3, dysample=True, split_ratio=0.5), [(7, 9)]),
    "dysample_x2": ("RealPLKSR", dict(PLK, upscaling_factor=2, dysample=True, layer_norm=True), [(7, 9)]),
    "dysample_x1": ("RealPLKSR", dict(PLK, upscaling_factor=1, dysample=True), [(7, 9)]),
    "plksr": ("PLKSR", dict(PLK, upscaling_factor=2, ccm_type="DCCM"), [ODD]),
    "plksr_sparse": ("PLKSR", dict(PLK, upscaling_factor=3, ccm_type="ICCM", lk_type="SparsePLK"), [ODD]),
    "plksr_rectangles": ("PLKSR", dict(PLK, upscaling_factor=1, lk_type="RectSparsePLK"), [ODD]),
    "swinir": ("SwinIR", dict(SWIN, upscale=2, upsampler="pixelshuffledirect"), [ODD, TINY, (32, 16)]),
    "swinir_x3": ("SwinIR", dict(SWIN, upscale=3, upsampler="pixelshuffle", window_size=16), [(16, 16), (9, 33)]),
    "swinir_real": (
        "SwinIR",
        dict(SWIN, upscale=4, upsampler="nearest+conv", resi_connection="3conv", depths=[2, 3], num_heads=[3, 4]),
        [(17, 9)],
    ),
    "swinir_jpeg": ("SwinIR", dict(SWIN, img_size=28, window_size=7, in_chans=1, img_range=255.0), [ODD]),
    "swinir_denoiser": ("SwinIR", dict(SWIN, window_size=4), [ODD]),
    "swinir_unshuffle": ("SwinIR", dict(SWIN, upscale=4, upsampler="pixelshuffle", start_unshuffle=2), [(29, 15)]),
    "hat": ("HAT", dict(HAT, upscale=2), [ODD, TINY]),
    "hat_large_window": ("HAT", dict(HAT, upscale=3, window_size=16, in_chans=1, qkv_bias=False), [(15, 35)]),
    "hat_plain": (
        "HAT",
        dict(HAT, upscale=1, window_size=5, overlap_ratio=0.4, patch_norm=False, resi_connection="identity"),
        [ODD],
    ),
    "hat_positions": ("HAT", dict(HAT, upscale=4, ape=True, img_size=16), [(16, 16)]),
    "dat": ("DAT", dict(DAT, split_size=[4, 8], upscale=2), [ODD, TINY]),
    "dat_groups": (
        "DAT",
        dict(DAT, split_size=[8, 16], depth=[1, 2], num_heads=[2, 4], upscale=3, upsampler="pixelshuffle"),
        [(17, 16)],
    ),
    "dat_narrow": ("DAT", dict(DAT, embed_dim=24, in_chans=1, resi_connection="3conv", qkv_bias=False), [ODD]),
    "omnisr": ("OmniSR", dict(num_feat=16, up_scale=2), [ODD, TINY]),
    "omnisr_plain": ("OmniSR", dict(num_in_ch=1, num_out_ch=1, num_feat=8, pe=False, bias=False, res_num=2), [ODD]),
    "omnisr_windows": ("OmniSR", dict(num_feat=12, up_scale=3, window_size=4, block_num=2), [ODD]),
}

# The ways in which the "compact" network is saved.
FORMS = [
    "older.pth",
    "older_protocol_4.pth",
    "protocol_4.pth",
    "params.pth",
    "params_ema.pth",
    "state_dict.ckpt",
    "parallel.pt",
    "parameters.pth",
    "channels_last.pth",
    "one_storage.pth",
    "double.pth",
    "half.pth",
    "half_older.pth",
    "bfloat16.pth",
    "float.safetensors",
    "half.safetensors",
    "bfloat16.safetensors",
]
