"""A vision transformer's last block for the class token alone, which is all that its head reads."""

from typing import Any

from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor


def reads_class_token_only(model: Any) -> bool:
    if type(model) is not VisionTransformer or model.global_pool != "token":
        return False
    last = model.blocks[-1]
    plain = type(last) is Block and type(last.attn) is Attention
    return plain and getattr(last.attn, "gate", None) is None


def class_token_features(model: Any, images: Tensor) -> Tensor:
    """The first token of `model.forward_features`, as [images, 1, width]."""
    tokens = model.norm_pre(model.patch_drop(model._pos_embed(model.patch_embed(images))))
    *blocks, last = model.blocks
    for block in blocks:
        tokens = block(tokens)
    token = tokens[:, :1] + last.drop_path1(last.ls1(_attend(last.attn, last.norm1(tokens))))
    return model.norm(token + last.drop_path2(last.ls2(last.mlp(last.norm2(token)))))


def _attend(attention: Any, tokens: Tensor) -> Tensor:
    heads = attention.qkv(tokens).unflatten(2, (3, attention.num_heads, -1))
    queries, keys, values = heads.permute(2, 0, 3, 1, 4).unbind()
    query = attention.q_norm(queries[:, :, :1]) * attention.scale
    shares = attention.attn_drop((query @ attention.k_norm(keys).mT).softmax(-1))
    mixed = (shares @ values).transpose(1, 2).flatten(2)
    return attention.proj_drop(attention.proj(attention.norm(mixed)))
