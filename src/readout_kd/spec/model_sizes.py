"""How large a model is at one image size, without its classifier."""

from typing import NamedTuple


class ModelSize(NamedTuple):
    parameters: int
    # The rest are for one image. Activations are the outputs of convolutions and linear layers.
    multiply_adds: int
    activations: int
    features: int


# By a model's name and the size of its input.
ModelSizes = dict[tuple[str, int], ModelSize]

# Asking timm takes seconds, so what the shipped configs use is listed. A test checks the list.
SHIPPED: ModelSizes = {
    ("resnet18.tv_in1k", 64): ModelSize(11_176_512, 148_045_824, 202_752, 512),
    ("resnet18.tv_in1k", 96): ModelSize(11_176_512, 333_103_104, 456_192, 512),
    ("resnet18.tv_in1k", 112): ModelSize(11_176_512, 484_847_616, 630_528, 512),
    ("resnet18.tv_in1k", 160): ModelSize(11_176_512, 925_286_400, 1_267_200, 512),
    ("resnet18.tv_in1k", 224): ModelSize(11_176_512, 1_813_561_344, 2_483_712, 512),
    ("resnet34.tv_in1k", 96): ModelSize(21_284_672, 672_841_728, 686_592, 512),
    ("resnet34.tv_in1k", 112): ModelSize(21_284_672, 964_964_352, 947_968, 512),
    ("resnet34.tv_in1k", 160): ModelSize(21_284_672, 1_869_004_800, 1_907_200, 512),
    ("resnet34.tv_in1k", 224): ModelSize(21_284_672, 3_663_249_408, 3_738_112, 512),
    ("resnet50.tv_in1k", 64): ModelSize(23_508_032, 333_643_776, 907_264, 2_048),
    ("resnet50.tv_in1k", 96): ModelSize(23_508_032, 750_698_496, 2_041_344, 2_048),
    ("resnet50.tv_in1k", 112): ModelSize(23_508_032, 1_075_851_264, 2_818_816, 2_048),
    ("resnet50.tv_in1k", 160): ModelSize(23_508_032, 2_085_273_600, 5_670_400, 2_048),
    ("resnet50.tv_in1k", 224): ModelSize(23_508_032, 4_087_136_256, 11_113_984, 2_048),
    ("resnet152.tv_in1k", 96): ModelSize(58_143_808, 2_114_371_584, 4_142_592, 2_048),
    ("resnet152.tv_in1k", 112): ModelSize(58_143_808, 2_931_961_856, 5_678_848, 2_048),
    ("resnet152.tv_in1k", 160): ModelSize(58_143_808, 5_873_254_400, 11_507_200, 2_048),
    ("resnet152.tv_in1k", 224): ModelSize(58_143_808, 11_511_578_624, 22_554_112, 2_048),
    ("vit_small_patch14_dinov2.lvd142m", 112): ModelSize(21_555_072, 1_433_576_448, 2_720_256, 384),
    ("vit_small_patch14_dinov2.lvd142m", 168): ModelSize(21_585_792, 3_305_161_728, 6_068_736, 384),
    ("vit_base_patch14_dinov2.lvd142m", 168): ModelSize(
        85_638_912, 12_768_086_016, 12_137_472, 768
    ),
    ("vit_large_patch16_224.augreg_in21k_ft_in1k", 224): ModelSize(
        303_301_632, 61_553_688_576, 43_773_952, 1_024
    ),
    ("test_resnet", 16): ModelSize(372_688, 1_224_960, 6_608, 96),
}

# An open_clip model can't be measured until it has been fetched, so its jobs allow for a ViT-L/16.
CLIP_ALLOWANCE = SHIPPED["vit_large_patch16_224.augreg_in21k_ft_in1k", 224]
