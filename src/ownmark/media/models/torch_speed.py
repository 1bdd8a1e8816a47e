"""Where and how torch runs fastest on this machine."""

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_precision(wanted: bool = True) -> torch.autocast:
    """bfloat16 where the processor has instructions for it. Emulated, it is far slower."""
    abilities = torch.cpu.get_capabilities()
    native = bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=wanted and native)
