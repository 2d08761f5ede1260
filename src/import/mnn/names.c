/* A file gives each operator's type as a number. */
#include "import/mnn/mnn.h"

#include <string.h>

/* Types with consecutive numbers. A space ends each name. */
static const struct run {
    int first;
    const char *names;
} runs[] = {
    {0, "AbsVal QuantizedAdd ArgMax AsString InstanceNorm BatchToSpaceND Copy BinaryOp Bnll Cast Concat Const "
        "Convolution ConvolutionDepthwise Crop CropAndResize ImageProcess Deconvolution DeconvolutionDepthwise "
        "Dequantize DetectionOutput Dropout Eltwise ELU Unique Exp ExpandDims Fill Flatten Im2Col Gather GatherV2 "
        "Im2Seq InnerProduct Input Interp Log LRN LSTM MatMul MoE NonMaxSuppression NonMaxSuppressionV2 Normalize "
        "Pack Padding Permute Pooling Power PReLU PriorBox Proposal QuantizedAvgPool QuantizedBiasAdd QuantizedConcat "
        "QuantizedDepthwiseConv2D QuantizedLogistic RasterAndInterpolate QuantizedMaxPool Texture RasterDiff "
        "QuantizedReshape QuantizedSoftmax QuantizeMaxMin QuantizeV2 Range Rank ReduceJoin Reduction ReLU ReLU6 "
        "RequantizationRange Requantize Reshape Resize RNN ROIPooling Scale Selu Seq2Out Shape Sigmoid Size Slice "
        "SliceTf Softmax SpaceToBatchND SpatialProduct Col2Im Segment Squeeze StridedSlice CastLike StringSplit "
        "StringToNumber TanH TfQuantizedConv2D Threshold Tile TopKV2 Transpose UnaryOp Unpack Where Moments "
        "RNNSequenceGRU BatchMatMul Unsqueeze CosineSimilarity DepthToSpace SpaceToDepth ReverseSequence Pooling3D "
        "Convolution3D MatrixBandPart GatherND DetectionPostProcess UnravelIndex ScatterNd OneHot BroadcastTo "
        "Dilation2D Interp3D "},
    {128, "Raster ConvertTensor ArgMin LinSpace RandomUniform TensorArray TensorArraySize TensorArrayRead "
          "TensorArrayWrite TensorArrayGather TensorArrayScatter TensorArraySplit TensorArrayConcat LSTMBlockCell "
          "Reverse ROIAlign RandomNormal TensorArrayInsert TensorArrayErase EyeLike CumSum Det CumProd ScatterElements "
          "GatherElements Svd Histogram DynamicQuant Stft "},
    {256, "Plugin Select ZerosLike Broastcast SetDiff1D ReluGrad Identity PoolGrad SoftmaxGrad Conv2DBackPropFilter "
          "TrainableParam BatchNorm ConvTranspose3D ZeroGrad "},
    {299, "Attention FmhaV2 Fmhca SeqLen2Spatial SplitGeLU GroupNorm LinearAttention RoPE FusedLinear GatedRMSNorm "},
    {512, "Extra ConvInt8 Int8ToFloat DepthwiseConvInt8 "},
    {517, "FloatToInt8 EltwiseInt8 "},
    {600, "While If "},
    {603, "LayerNorm GridSample "},
};

const char *mnn_op_name(mnn_importer *m, int32_t number) {
    const char *found = "";
    for (const struct run *run = runs; run < runs + KILN_COUNT(runs) && run->first <= number; run++) {
        found = run->names;
        for (int i = run->first; i < number && *found; i++) found = strchr(found, ' ') + 1;
    }
    const char *name = *found ? kiln_arena_format(&m->scratch, "%.*s", (int)strcspn(found, " "), found)
                              : kiln_arena_format(&m->scratch, "Operator%d", (int)number);
    if (!name) kiln_edit_fail(&m->e, KILN_OUT_OF_MEMORY, "out of memory");
    return name ? name : "";
}

const mnn_op_type *mnn_op_type_called(const char *name) {
    const mnn_op_type *const families[] = {mnn_window_ops,   mnn_arithmetic_ops, mnn_movement_ops,
                                           mnn_indexing_ops, mnn_int8_ops,       mnn_control_ops,
                                           mnn_sequence_ops, mnn_detection_ops,  mnn_sampling_ops};
    for (size_t i = 0; i < KILN_COUNT(families); i++)
        for (const mnn_op_type *type = families[i]; type->name; type++)
            if (!strcmp(type->name, name)) return type;
    return NULL;
}
