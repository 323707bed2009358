"""All of a method's state as plain data, which torch loads without running any code.

Weights and buffers come from `state_dict`. Every other attribute is one of three kinds:
- data: a number, text, tensor or array, or a list, tuple, set or dict of such;
- an object with `state_dict` and `load_state_dict`, as optimizers and schedulers are;
- anything else, which must still be as `setup` made it. Only its digest is stored.
"""

import hashlib
import io
import pickle
import uuid
import zlib
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from readout_kd.methods.base import MODULE_KEYS, Frozen, Method, Task

SCALARS = (type(None), bool, int, float, str)
# These can be made anew. Other containers are filled again where `setup` made them.
CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, dict)}
# They say how this machine runs an optimizer.
LOCAL_SETTINGS = ("params", "fused", "capturable", "foreach")


class NotRestorable(Exception):
    """The method has changed in a way that wasn't saved."""


def pack(method: Method) -> dict[str, Any]:
    packer, weights = _Packer(method), method.state_dict()
    attributes = {
        path: packer.pack(getattr(owner, name), path) for path, owner, name in _attributes(method)
    }
    shapes = {name: str(tuple(value.shape)) for name, value in weights.items()}
    return {
        "weights": weights,
        "trainable": {name: p.requires_grad for name, p in method.named_parameters()},
        "attributes": attributes,
        "from_setup": packer.from_setup | shapes,
    }


def restore(method: Method, saved: dict[str, Any]) -> None:
    """`method` must be fresh from `setup`. If it can't be restored, it is left so."""
    fresh = pack(method)["from_setup"]
    for path, found in saved["from_setup"].items():
        if fresh.get(path) != found:
            raise NotRestorable(path)
    method.load_state_dict(saved["weights"])
    for name, parameter in method.named_parameters():
        parameter.requires_grad_(saved["trainable"][name])
    for path, packed in saved["attributes"].items():
        prefix, _, name = path.rpartition(".")
        owner = method.get_submodule(prefix)
        setattr(
            owner, name, _unpack(packed, getattr(owner, name, None), method.task.runtime.device)
        )


def _attributes(method: Method) -> Iterator[tuple[str, nn.Module, str]]:
    """Of the method and of the modules that it has added."""
    network = set(method.network.modules())
    for prefix, module in method.named_modules():
        if module not in network:
            skipped = MODULE_KEYS | ({"task", "options"} if module is method else set())
            for name in [*vars(module), *module._non_persistent_buffers_set]:
                if name not in skipped:
                    yield f"{prefix}.{name}".lstrip("."), module, name


class _Packer:
    def __init__(self, method: Method) -> None:
        self.device = method.task.runtime.device
        self.modules = {id(module) for module in method.modules()}
        self.storages = {_storage(value) for value in method.state_dict().values()}
        # What a fresh method must have at each of these paths.
        self.from_setup: dict[str, str] = {}

    def pack(self, value: Any, path: str) -> Any:
        """A scalar, or a tuple that starts with the value's kind."""
        if type(value) in SCALARS:
            return value
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return "numpy", torch.from_numpy(np.array(value)), isinstance(value, np.generic)
        if isinstance(value, Tensor) and _storage(value) not in self.storages:
            return "tensor", value.detach(), value.device.type == self.device.type
        if type(value) not in CONTAINERS.values():
            self.from_setup[path] = type(value).__name__
        if isinstance(value, Tensor) or id(value) in self.modules:
            return ("unchanged",)  # Another name for what `state_dict` holds.
        if isinstance(value, Optimizer):
            return "optimizer", *self._optimizer(value, path)
        if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
            return "stateful", self.pack(dict(value.state_dict()), path + ".state_dict()")
        if isinstance(value, dict):
            pairs = [
                (self.pack(key, f"{path}.keys()[{index}]"), self.pack(item, f"{path}[{index}]"))
                for index, (key, item) in enumerate(value.items())
            ]
            return "dict", pairs
        if isinstance(value, list | deque) or type(value) in (tuple, set):
            kind = type(value).__name__ if type(value) in (tuple, set) else "list"
            return kind, [self.pack(item, f"{path}[{index}]") for index, item in enumerate(value)]
        self.from_setup[path] = _digest(value, self.modules)
        return ("unchanged",)

    def _optimizer(self, optimizer: Optimizer, path: str) -> tuple[Any, ...]:
        self.from_setup[path] = str([len(group["params"]) for group in optimizer.param_groups])
        # A rate that is a tensor belongs to the schedule, which sets it at each step.
        settings = [
            {k: v for k, v in group.items() if k not in LOCAL_SETTINGS and not torch.is_tensor(v)}
            for group in optimizer.param_groups
        ]
        wrapped = {k: v for k, v in vars(optimizer).items() if isinstance(v, Optimizer)}
        return optimizer.state_dict()["state"], self.pack([settings, wrapped], path + ".settings")


def _unpack(packed: Any, own: Any, device: torch.device) -> Any:
    """The restored value. It is `own` itself wherever something else may hold that."""
    match packed:
        case ("unchanged",):
            return own
        case ("numpy", values, is_scalar):
            return values.numpy()[()] if is_scalar else values.numpy()
        case ("tensor", values, on_device):
            if torch.is_tensor(own) and own.requires_grad:
                own.detach().copy_(values)
                return own
            return values.to(device) if on_device else values
        case ("optimizer", moments, rest):
            own.load_state_dict(own.state_dict() | {"state": moments})
            wrapped = {k: v for k, v in vars(own).items() if isinstance(v, Optimizer)}
            settings, _ = _unpack(rest, [None, wrapped], device)
            for group, saved in zip(own.param_groups, settings, strict=True):
                group.update(saved)
            return own
        case ("stateful", state):
            own.load_state_dict(_unpack(state, dict(own.state_dict()), device))
            return own
        case ("dict", pairs):
            own = own if isinstance(own, dict) else {}
            olds = [*own.items(), *[(None, None)] * len(pairs)]
            items = {
                _unpack(key, old_key, device): _unpack(item, old, device)
                for (key, item), (old_key, old) in zip(pairs, olds, strict=False)
            }
            own.clear()
            own.update(items)
            return own
        case (kind, entries) if kind in CONTAINERS:
            listed = [*(own if isinstance(own, list | deque | tuple | set) else ())]
            listed += [None] * len(entries)
            restored = [_unpack(*pair, device) for pair in zip(entries, listed, strict=False)]
            if kind != "list" or not isinstance(own, list | deque):
                return CONTAINERS[kind](restored)
            own.clear()
            own.extend(restored)
            return own
    return packed


def _storage(tensor: Tensor) -> object:
    return id(tensor) if tensor.is_sparse else tensor.untyped_storage()._cdata


def _digest(value: Any, known_modules: set[int]) -> str:
    class Describer(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if isinstance(part, Optimizer | Task) or id(part) in known_modules:
                return type(part).__name__
            if isinstance(part, FunctionType | type | ModuleType):
                return part.__name__
            if isinstance(part, Frozen):
                return list(part.module.state_dict().values())
            if isinstance(part, Tensor):
                content = part.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
                return zlib.crc32(content.numpy().data)
            return None

    try:
        Describer(described := io.BytesIO()).dump(value)
    except pickle.PicklingError, TypeError, AttributeError:
        return uuid.uuid4().hex  # Such as a generator: nothing says that it hasn't changed.
    return hashlib.sha256(described.getvalue()).hexdigest()
