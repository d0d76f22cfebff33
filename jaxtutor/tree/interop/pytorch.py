"""Reads PyTorch's modules and tensors, so that they can be shown and compared.

PyTorch is never imported here. If the user holds one of its objects, it is already loaded.
"""

import sys
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxtutor.tree.interop.variables import loaded_classes


def is_tensor(value: object) -> bool:
    """Returns whether a value is a PyTorch tensor."""
    return "torch" in sys.modules and isinstance(value, loaded_classes("torch", "Tensor"))


def is_torch_module(value: object) -> bool:
    """Returns whether a value is a `torch.nn.Module`."""
    return "torch" in sys.modules and isinstance(value, loaded_classes("torch.nn", "Module"))


class TensorType(NamedTuple):
    """A tensor's shape, and its dtype under the name that NumPy would give it."""

    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, tensor: Any) -> Self:
        """Returns a tensor's type. A lazy layer's tensor has no shape yet, and counts as empty."""
        lazy_classes = loaded_classes("torch.nn.parameter", "UninitializedTensorMixin")
        shape = (0,) if isinstance(tensor, lazy_classes) else tuple(tensor.shape)
        return cls(shape, str(tensor.dtype).removeprefix("torch."))

    @property
    def is_empty(self) -> bool:
        """Whether the tensor has no elements."""
        return 0 in self.shape


def on_host(value: Any) -> np.ndarray:
    """Returns a tensor, or any other array, as a NumPy array."""
    if not is_tensor(value):
        return np.asarray(value)
    tensor = value.detach().cpu().resolve_conj()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()  # NumPy has no bfloat16
    return tensor.numpy()


def is_meta_tensor(tensor: Any) -> bool:
    """Returns whether a tensor has only a shape and a dtype, and no values."""
    return tensor.is_meta


def is_sparse_or_quantized(tensor: Any) -> bool:
    """Returns whether a tensor's values are stored in a form that NumPy can't read."""
    return tensor.is_quantized or not _is_strided(tensor)


def tensor_identity(tensor: Any) -> Hashable:
    """Returns a value that is equal for two tensors only if they are the same weight.

    `id` is not enough, because a state dict holds a tied weight as two tensors over one memory.
    """
    if not TensorType.of(tensor).is_empty and _is_strided(tensor) and tensor.data_ptr():
        return tensor.data_ptr(), tensor.shape, tensor.stride()
    return id(tensor)


def is_weight_tensor(tensor: Any, holder: object) -> bool:
    """Returns whether a tensor counts as a parameter.

    Args:
        tensor: The tensor.
        holder: The object that holds it. A module declares its parameters. Any other holder, such
            as a state dict, does not, so there every floating-point tensor counts.
    """
    if _is_declared_parameter(tensor):
        return True
    return tensor.is_floating_point() and not is_torch_module(holder)


def is_frozen_tensor(tensor: Any) -> bool:
    """Returns whether a tensor is a parameter whose gradient has been turned off."""
    return _is_declared_parameter(tensor) and not tensor.requires_grad


def device_of_tensor(tensor: Any) -> str:
    """Returns the name of a tensor's device, such as "cuda:0"."""
    return str(tensor.device)


def module_items(module: Any) -> list[tuple[int | str, Any]]:
    """Returns a module's own parameters, buffers and submodules, as `(key, value)` pairs."""
    # The public methods would list a tied weight only once.
    members = {**module._parameters, **module._buffers, **module._modules}
    return [
        (int(name) if name.isdecimal() else name, member)
        for name, member in members.items()
        if member is not None
    ]


def module_summary(module: Any) -> str:
    """Returns the settings that a module prints, such as "in_features=3, out_features=4"."""
    return module.extra_repr()


def code_for_submodule(quoted_name: str) -> str:
    """Returns the code that leads from a module to a submodule that no attribute or index gives."""
    return f".get_submodule({quoted_name})"


def _is_strided(tensor: Any) -> bool:
    return str(tensor.layout) == "torch.strided"


def _is_declared_parameter(tensor: Any) -> bool:
    return isinstance(tensor, loaded_classes("torch.nn", "Parameter"))
