"""Version 1 stores only a hash of each operator's type, and not how many outputs it has."""

import re
from functools import cache

TYPE_SEED = 20160701

_NAMES = """
Host2DeviceCopy ImmutableTensor SharedDeviceTensor VolatileSharedDeviceTensor SharedDeviceTensorWithFormat
MultipleDeviceTensorHolder MultipleDeviceTensorWithFormatHolder Copy Identity MarkDynamicVar MarkNoBroadcastElemwise
AssertEqual SetGrad VirtualDep Sleep Timestamp CallbackInjector PersistentOutputStorage RequireInputDynamicStorage
Convolution ConvolutionBackwardData ConvolutionBackwardFilter Convolution3D Convolution3DBackwardData
Convolution3DBackwardFilter ConvBias BatchConvBias DeformableConv DeformablePSROIPooling LocalShare Local GroupLocal
MaskConvolution MaskPropagate RegionRestrictedConvolution Images2Neibs SlidingWindowTranspose Correlation BatchNorm
BatchNormBackward LayerNorm GroupNorm InstanceNorm GeneralNorm LRN Softmax Dropout Norm Pooling PoolingBackward
AdaptivePooling ROIAlign ROIPooling RNN RNNCell LSTM LSTMCell MultiHeadAttn MatrixMul BatchedMatrixMul Dot
MatrixInverse SVD Cross Elemwise ElemwiseMultiType AddUpdate PowC Reduce TypeCvt Reshape Broadcast Dimshuffle
AxisAddRemove GetVarShape Concat Split Tile Repeat Padding RelayoutFormat ParamPackConcat ParamPackSplit Subtensor
SetSubtensor IncrSubtensor IndexingMultiAxisVec IndexingSetMultiAxisVec IndexingIncrMultiAxisVec IndexingOneHot
IndexingSetOneHot IndexingRemap MeshIndexing BatchedMeshIndexing IncrMeshIndexing SetMeshIndexing Diag MaskedFill
Where NonZero TopK Argsort Argmax Argmin CondTake Cumsum Cumprod CheckNonFinite NMSKeep Linspace Eye Alloc Fill
MeshGrid Resize Resize3D WarpPerspective WarpAffine Remap Rotate Flip CvtColor GaussianBlur DctChannelSelect FakeQuant
TQT LSQ UniformRNG GaussianRNG GammaRNG BetaRNG PoissonRNG PermutationRNG ShuffleRNG ExternCOprRunner
TensorRTRuntimeOpr CondExecPred CondExecMark CondExecMerge Loop
"""
_OUTPUTS = {
    "BatchNorm": 4,
    "LayerNorm": 3,
    "GroupNorm": 3,
    "SVD": 3,
    "Argsort": 2,
    "CondTake": 2,
    "ROIAlign": 2,
    "ROIPooling": 2,
    "TopK": 2,
}


def plain_type(name: str) -> str:
    """One spelling for `Convolution`, `ConvolutionV2` and `ConvolutionForward`."""
    return re.sub(r"(Forward)?(V\d)?$", "", name, count=1)


@cache
def _types_by_id() -> dict[int, str]:
    from xxhash import xxh64_intdigest

    endings = ("", "\0", *(f"V{version}\0" for version in range(1, 10)))
    return {
        xxh64_intdigest((name + middle + end).encode(), TYPE_SEED): name
        for name in _NAMES.split()
        for middle in ("", "Forward")
        for end in endings
    }


def type_of(identifier: int) -> str:
    return _types_by_id().get(identifier, f"0x{identifier:016x}")


def usual_outputs(kind: str, inputs: int) -> int:
    return max(inputs - 1, 1) if kind == "Split" else _OUTPUTS.get(kind, 1)
