"""The model files of the whole-model benchmark: default `transformers` configurations with random
weights, in bfloat16. Each has a small form in float32, for a machine without a GPU.
"""

from dataclasses import dataclass, field

_FILE = """\
import torch
import transformers

SIZE_RANGES = {ranges!r}


def Model():
    config = transformers.{config}(**{settings!r})
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):  # a GPU draws far faster
        return transformers.{model}.from_config(config, dtype=torch.{dtype})


def get_inputs({sizes}):
    {inputs}


def get_init_inputs():
    return []
"""
_IDS = "ids = torch.randint(3, 1000, (batch, tokens))\n    "
_TEXT = _IDS + "return dict(input_ids=ids)"
_LOSS = _IDS + "return dict(input_ids=ids, labels=ids, use_cache=False)"
_PROMPT = _IDS + (
    "length = dict(min_new_tokens={new_tokens}, max_new_tokens={new_tokens})\n    "
    "return dict(input_ids=ids, attention_mask=torch.ones_like(ids), pad_token_id=0, **length)"
)
_IMAGES = "return dict(pixel_values=torch.randn(batch, 3, {side}, {side}).to(torch.{dtype}))"


@dataclass(frozen=True)
class Case:
    code: str
    method: str = "forward"
    backward: bool = False
    unseen: list[dict[str, int]] = field(
        default_factory=list
    )  # sizes to measure at, if not its own


def list_cases(small: bool) -> dict[str, Case]:
    def pick(full, reduced):
        return reduced if small else full

    def write(config, model, settings, inputs, ranges=None, **sizes):
        dtype = pick("bfloat16", "float32")
        return _FILE.format(
            config=config,
            model=model,
            settings=settings,
            dtype=dtype,
            ranges=ranges or {},
            sizes=", ".join(f"{name}={value}" for name, value in sizes.items()),
            inputs=inputs.format(dtype=dtype, side=pick(224, 64), new_tokens=pick(32, 4)),
        )

    def text(batch, tokens):
        return pick({"batch": batch, "tokens": tokens}, {"batch": 4, "tokens": 128})

    narrow = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    narrow |= {"vocab_size": 1000}
    llama_settings = pick(
        {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 4}
        | {"num_attention_heads": 32, "num_key_value_heads": 8},
        narrow | {"intermediate_size": 256, "num_key_value_heads": 2},
    )
    llama = ("LlamaConfig", "AutoModelForCausalLM", llama_settings)
    gpt2 = ("GPT2Config", "AutoModel", pick({}, narrow))
    gpt2_logits = ("GPT2Config", "AutoModelForCausalLM", pick({}, narrow))
    bert = ("BertConfig", "AutoModel", pick({}, narrow | {"intermediate_size": 256}))
    stages = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 2]}
    resnet = ("ResNetConfig", "AutoModelForImageClassification", pick({}, stages))
    ranges = {"batch": (1, 16), "tokens": (1, pick(1024, 128))}
    prompts = [{"batch": 1, "tokens": pick(200, 20)}, {"batch": 8, "tokens": pick(45, 9)}]
    return {
        "llama": Case(write(*llama, _TEXT, **text(4, 2048))),
        "gpt2": Case(write(*gpt2, _TEXT, **text(16, 1024))),
        "bert": Case(write(*bert, _TEXT, **text(32, 512))),
        "resnet": Case(write(*resnet, _IMAGES, batch=pick(128, 8))),
        # Reported apart, since padding its last product alone saves over a third of its time.
        "gpt2_logits": Case(write(*gpt2_logits, _TEXT, **text(16, 1024))),
        "generate": Case(
            write(*llama, _PROMPT, ranges, batch=4, tokens=pick(128, 32)),
            "generate",
            False,
            prompts,
        ),
        "training": Case(write(*llama, _LOSS, **text(4, 2048)), backward=True),
    }
