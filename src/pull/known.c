/* The well-known models, each pinned to a commit and to its contents. */
#include "pull/internal.h"

#define GITHUB(repository, commit, path) "https://raw.githubusercontent.com/" repository "/" commit "/" path

static const kiln_known_model models[] = {
    {"realesr-general-x4v3", "Real-ESRGAN, 4x, for photos and other pictures", "BSD-3-Clause",
     GITHUB("upscayl/custom-models", "4b6d2cfa59c7442af115dfc6e50fd8d7d40b96ef",
            "models/RealESRGAN_General_x4_v3.param"),
     "22174924330297357434ad21ed0af7f4b820008d2a502b492754d130d4142714",
     "85ee266b632a765a725425ba6a5620c088c8aa2939a03063b2d83b3462724cc1"},
    {"realesr-animevideov3-x4", "Real-ESRGAN, 4x, for animation", "BSD-3-Clause",
     GITHUB("upscayl/custom-models", "4b6d2cfa59c7442af115dfc6e50fd8d7d40b96ef",
            "models/realesr-animevideov3-x4.param"),
     "850a248e7c14c27e5bd8cf7265113a9441036a7db63963bb8aa5169d788a435e",
     "548a36f9c3f4ab8da56cd3b13badf23968bee207b396dad14d04b830e5f2ab2d"},
    {"realesr-animevideov3-x2", "Real-ESRGAN, 2x, for animation", "BSD-3-Clause",
     GITHUB("upscayl/custom-models", "4b6d2cfa59c7442af115dfc6e50fd8d7d40b96ef",
            "models/realesr-animevideov3-x2.param"),
     "b88ff4f00ebf019a7fdac17fdd45a7fd3665d37509efc5baf2e4da2e24420a04",
     "548a36f9c3f4ab8da56cd3b13badf23968bee207b396dad14d04b830e5f2ab2d"},
    {"realcugan-se-x2", "Real-CUGAN, 2x, for drawings", "MIT",
     GITHUB("nihui/realcugan-ncnn-vulkan", "395302c5c70f1bff604c974e92e0a87e45c9f9ee",
            "models/models-se/up2x-no-denoise.param"),
     "4b3b5c5710ad1d00503c8243417aa75f13fe497723e8b4952e8b1abfc08f9b84",
     "7f135a712830b16678cb8247b9517308c5f3858fca9b10e1c3ad5ef6e261de0c"},
    {"waifu2x-cunet-x2", "waifu2x, 2x, for drawings", "MIT",
     GITHUB("nihui/waifu2x-ncnn-vulkan", "64914665c45893135c9e50c1c296170a121b9f77",
            "models/models-cunet/scale2.0x_model.param"),
     "ccc3b2f1c9fad829ecdda40cac8dc853fcddf14917170efba888b256fbf9074a",
     "d82ed30207fd07e1c16726a9ca838ce44e6e25a105b0278c7ca681516ee0e18e"},
    {"waifu2x-photo-x2", "waifu2x, 2x, for photos", "MIT",
     GITHUB("nihui/waifu2x-ncnn-vulkan", "64914665c45893135c9e50c1c296170a121b9f77",
            "models/models-upconv_7_photo/scale2.0x_model.param"),
     "413195ffde05b4d43807792c6c020c916cecdf25dcf002ee83f5e28d5cc246c6",
     "25a2bb25b29e43e63179aac216cd87690791243a436328506d4ef9fca88ee962"},
    {"squeezenet-fp16", "SqueezeNet, which classifies photos", "MIT",
     GITHUB("microsoft/Windows-Machine-Learning", "155b5eeb1f48b49235f31ef3a68db0bd8707ce89",
            "SharedContent/models/SqueezeNet_fp16.onnx"),
     "21f25e3d9254af93e6218a359469fac714a017b3f9035c0f5c4acbf9a3ff7233"},
    {"silero-vad", "Silero VAD, which detects speech", "MIT",
     GITHUB("snakers4/silero-vad", "806dcba3f0b5d95282d0889a074954a2f8c6397b", "src/silero_vad/data/silero_vad.onnx"),
     "1a153a22f4509e292a94e67d6f9b85e8deb25b4988682b7e174c65279d8788e3"},
};

const kiln_known_model *kiln_pull_known(size_t index) { return index < KILN_COUNT(models) ? &models[index] : NULL; }
