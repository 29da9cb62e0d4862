"""The model file behind the README's picture: the pretrained DistilGPT2, without its head."""

import torch
import transformers

SIZE_RANGES = {"batch": (1, 16), "tokens": (1, 1024)}


def Model() -> torch.nn.Module:
    model: torch.nn.Module = transformers.AutoModel.from_pretrained("distilbert/distilgpt2")
    return model


def get_inputs(batch: int = 4, tokens: int = 128) -> dict[str, torch.Tensor]:
    return {"input_ids": torch.randint(50257, (batch, tokens))}


def get_init_inputs() -> list[object]:
    return []
