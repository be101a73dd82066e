"""Fetches SmolLM3-3B, published as safetensors, and converts it for llama.cpp."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import platformdirs
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

from codeact_cli.core.errors import ModelError
from codeact_cli.core.text import one_line

REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
_SENSITIVE = ("token_embd.weight", "attn_k.weight", "attn_v.weight")  # to rounding
Weights = NDArray[np.float32]


def ensure() -> Path:
    """Return the path of the GGUF file, making it first if need be."""
    target = platformdirs.user_cache_path("codeact") / "SmolLM3-3B-Q4_0.gguf"
    if not target.exists():
        print(
            f"No model is set up, so this will download {REPOSITORY} (5.8 GB, Apache 2.0)\n"
            f"from huggingface.co and convert it to {target} (1.9 GB).",
            file=sys.stderr,
        )
        source = _download()
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_suffix(".unfinished")
        convert(source, unfinished)
        unfinished.replace(target)
    return target


def _download() -> Path:
    wanted = ["*.json", "*.safetensors", "chat_template.jinja"]
    try:
        return Path(snapshot_download(REPOSITORY, allow_patterns=wanted))
    except Exception as error:  # the hub's errors have no common base
        raise ModelError(
            f"Could not download {REPOSITORY}: {one_line(str(error), 200)}\n"
            "Try again later, or use a model of your own."
        ) from error


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "smollm3")
    _describe_network(writer, config)
    _describe_tokenizer(writer, source, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    tensors = (
        each for path in sorted(source.glob("*.safetensors")) for each in _read_tensors(path)
    )
    for original, weights in tensors:
        name = names.get_name(original, try_suffixes=[".weight"])
        assert name, f"llama.cpp has no name for {original}"
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weights = _pair_rotary_rows(weights, head_size)
        precision = "Q8_0" if name.endswith(_SENSITIVE) else "Q4_0"
        kind = gguf.GGMLQuantizationType["F32" if weights.ndim == 1 else precision]
        writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    setters = {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }
    for key, setter in setters.items():
        setter(config[key])


def _describe_tokenizer(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smaug-bpe")  # any other splits digits and spaces wrongly
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(by_id, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        by_id[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    numbers = range(config["vocab_size"])
    writer.add_token_list([by_id[number] for number in numbers])
    writer.add_token_types([kinds[number] for number in numbers])
    vocabulary = gguf.SpecialVocab(source, load_merges=True)
    vocabulary.chat_template = _without_reasoning((source / "chat_template.jinja").read_text())
    vocabulary.add_to_gguf(writer, quiet=True)


def _without_reasoning(template: str) -> str:
    """On a processor it would take minutes a step. /think in the system prompt turns it on."""
    return "{%- set enable_thinking = false -%}\n" + template


def _read_tensors(path: Path) -> Iterator[tuple[str, Weights]]:
    """numpy has no bfloat16, but one is simply the upper half of a float32."""
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        halves = np.memmap(path, "<u2", "r", offset=file.tell())
    for name, entry in index.items():
        if name != "__metadata__":
            start, end = (offset // 2 for offset in entry["data_offsets"])
            widened = np.left_shift(halves[start:end], 16, dtype=np.uint32)
            yield name, np.asarray(widened).view(np.float32).reshape(entry["shape"])


def _pair_rotary_rows(weights: Weights, head_size: int) -> Weights:
    """Transformers rotates row i with row i + half a head; llama.cpp rotates neighbours."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    heads = np.arange(0, len(weights), head_size)
    return weights.take((heads[:, None] + within_head).ravel(), axis=0)
