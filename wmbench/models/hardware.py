"""What this machine offers: the device, a number format it is fast in, memory and speed."""

from __future__ import annotations

import ctypes
import platform
import re
import time
from functools import cache
from typing import Any

from wmbench.errors import InputError, unknown
from wmbench.lazy import torch

DTYPES = ("float32", "bfloat16", "float16")
CPU_BATCH_BYTES = 1_300_000_000
USABLE_MEMORY = 0.85
"""The most of a device's memory that weights may take: batches need the rest."""


def pick_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name := str(name).lower()):
        raise unknown("device", name, ["auto", "cpu", "cuda"])
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"no device '{name}': torch sees {torch.cuda.device_count()} GPUs")
    return device


def pick_dtype(
    asked: str | torch.dtype | None, stored: object, device: torch.device
) -> torch.dtype:
    """The checkpoint's own format where the device has hardware for it, otherwise float32.

    Weights are never rounded unasked: GPT-2's logits lie near -100, where bfloat16 moves in
    steps of 0.5.
    """
    if asked not in (None, "auto"):
        name = str(asked).removeprefix("torch.")
        if name not in DTYPES:
            raise unknown("dtype", name, DTYPES)
        return getattr(torch, name)
    if stored == torch.bfloat16 and _has_bfloat16(device):
        return torch.bfloat16
    if stored == torch.float16 and device.type == "cuda":
        return torch.float16
    return torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def require_memory(
    name: str, parameters: int, dtype: torch.dtype, device: torch.device, alternative: str
) -> None:
    """Refuse weights that cannot fit, before they are downloaded."""
    import psutil

    if device.type == "cuda":
        total, place = torch.cuda.get_device_properties(device).total_memory, "GPU"
    else:
        total, place = psutil.virtual_memory().total, "machine"
    if (needed := parameters * dtype.itemsize) > USABLE_MEMORY * total:
        halved = dtype.itemsize > 2 and needed / 2 <= USABLE_MEMORY * total
        raise InputError(
            f"'{name}' cannot fit: its {parameters / 1e9:.1f}B parameters take "
            f"{needed / 1e9:.0f} GB in {str(dtype).removeprefix('torch.')}, and this {place} has "
            f"{total / 1e9:.0f} GB; {'--dtype bfloat16 halves that, or ' * halved}{alternative}"
        )


def batch_bytes(device: torch.device) -> int:
    """Memory that one batch may take beside the weights."""
    if device.type == "cpu":
        return CPU_BATCH_BYTES
    total = torch.cuda.get_device_properties(device).total_memory
    return (total - torch.cuda.memory_allocated(device)) // 2


def return_free_memory() -> None:
    """glibc keeps what torch frees, which adds gigabytes over batches of changing shapes."""
    if _glibc():
        _glibc().malloc_trim(0)


@cache
def _glibc() -> Any:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def flops(device: torch.device, dtype: torch.dtype) -> float:
    """The speed of this machine's matrix products, measured in a fraction of a second."""
    from wmbench.models.packing import pack_weights

    width = 1024 if device.type == "cpu" else 4096
    layer = torch.nn.Sequential(torch.nn.Linear(width, width, device=device, dtype=dtype))
    pack_weights(layer)
    rows = torch.ones(width // 8, width, device=device, dtype=dtype)
    seconds = []
    with torch.inference_mode():
        for _ in range(40):  # the best of many, since other programs may hold a core
            start = time.perf_counter()
            layer(rows)[0, 0].item()
            seconds.append(time.perf_counter() - start)
    return 2 * rows.numel() * width / min(seconds)
