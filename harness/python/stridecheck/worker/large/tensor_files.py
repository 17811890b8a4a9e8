"""Tensors in files that are named by a digest of their content, so that equal ones take one file."""

import ctypes
import functools
import hashlib
import math
from pathlib import Path
from typing import Any

import torch

# A chunk fits a CPU's cache, and is large enough to keep a GPU busy.
CHUNK_ELEMENTS = {"cpu": 1 << 17, "cuda": 1 << 23}
# The digest must not depend on the device, so it has chunks of its own.
WORDS_IN_ROW = 1 << 16

# A file's "digest", and its tensor's "dtype" and "shape".
TensorFile = dict[str, Any]


def flat_numbers(tensor: torch.Tensor) -> torch.Tensor:
    """Its real numbers in row-major order. It is a view where that can be."""
    dense = tensor.detach().to_dense()
    return (torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense).reshape(-1)


def real_shape(tensor: torch.Tensor) -> list[int]:
    return [*tensor.shape, 2] if tensor.is_complex() else list(tensor.shape)


@functools.cache
def multipliers(device: torch.device) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return (torch.randint(-(2**62), 2**62, (WORDS_IN_ROW,), generator=generator, device="cpu") * 2 + 1).to(device)


def content_digest(tensor: torch.Tensor) -> str:
    """It is computed where the tensor is. Each word is widened, so no two changes cancel but by a chance of 2⁻³²."""
    flat = flat_numbers(tensor).contiguous()
    is_aligned = flat.nbytes % 4 == 0 and flat.storage_offset() * flat.itemsize % 4 == 0
    words = (flat if is_aligned else torch.cat([flat, flat.new_zeros(-len(flat) % 4)])).view(torch.int32)
    if not len(flat):
        words = words.new_zeros(1)
    sums = []
    for chunk in words.split(CHUNK_ELEMENTS[flat.device.type]):
        rows = torch.nn.functional.pad(chunk.long(), (0, -len(chunk) % WORDS_IN_ROW)).view(-1, WORDS_IN_ROW)
        sums.append(rows.mul_(multipliers(flat.device)).sum(1))
    text = repr((flat.dtype, real_shape(tensor), torch.cat(sums).tolist()))
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


class TensorFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path)

    def put(self, tensor: torch.Tensor) -> TensorFile:
        """A rank on another host has no such folder, and gives only the digest."""
        flat = flat_numbers(tensor).contiguous()
        digest = content_digest(flat.view(real_shape(tensor)))
        if self.path.is_dir():
            self.write_once(digest, flat)
        return {"digest": digest, "dtype": str(flat.dtype).removeprefix("torch."), "shape": real_shape(tensor)}

    def write_once(self, digest: str, flat: torch.Tensor) -> None:
        try:
            file = (self.path / digest).open("xb")
        except FileExistsError:
            return
        with file:
            for chunk in flat.split(CHUNK_ELEMENTS["cuda"]):
                on_host = chunk.cpu()
                file.write((ctypes.c_char * on_host.nbytes).from_address(on_host.data_ptr()))

    def has(self, file: TensorFile) -> bool:
        return bool((self.path / file["digest"]).exists())

    def mapped(self, file: TensorFile) -> torch.Tensor:
        """The flat tensor. Only the parts that are used are read."""
        count, dtype = math.prod(file["shape"]), getattr(torch, file["dtype"])
        if count == 0:
            return torch.empty(0, dtype=dtype)
        return torch.from_file(str(self.path / file["digest"]), size=count, dtype=dtype)
