"""The real llama.cpp, with a model of random weights."""

import subprocess
import urllib.error
import urllib.request

import gguf
import numpy as np
import pytest

from codeact_cli.config.sections import ModelConfig
from codeact_cli.core.records import Message
from codeact_cli.model import choice
from tests.harness import assert_clear_failure, eventually

WIDTH = 32


@pytest.fixture
def tiny_model(tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "tiny.gguf", "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens := ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))])
    writer.add_token_types([2, 3, 3, *[6] * 256])
    random = np.random.default_rng(0).standard_normal
    writer.add_tensor("token_embd.weight", random((len(tokens), WIDTH), np.float32))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


async def test_it_is_served_on_loopback_behind_a_key_until_the_end(tiny_model):
    config = ModelConfig(f"local/{tiny_model}", max_tokens=4)
    async with choice.open_model(config, print) as model:
        address = model._provider.endpoint.address
        assert (await model.complete([Message("user", "Hi")], print)).usage.output_tokens == 4
        assert address.startswith("http://127.0.0.1:")
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{address}/chat/completions", b"{}")
    with pytest.raises(urllib.error.URLError, match="refused"):
        urllib.request.urlopen(address)


@pytest.mark.whole
def test_the_server_ends_when_codeact_is_killed(codeact, tiny_model):
    def ps(*arguments):
        return subprocess.run(arguments, capture_output=True, text=True).stdout.strip()

    with codeact.start("run", "hi", "-m", f"local/{tiny_model}") as process:
        server = eventually(lambda: ps("pgrep", "-P", str(process.pid), "-f", "llama_server"))
        eventually(codeact.containers)
        process.kill()
    eventually(lambda: ps("ps", "-o", "state=", "-p", server) in ("", "Z"))


def test_a_missing_or_damaged_file_is_explained(codeact):
    assert_clear_failure(codeact.run(flags=["-m", "local/no.gguf"]), 2, "no file no.gguf")
    (codeact.workspace / "bad.gguf").write_text("not a model")
    assert_clear_failure(codeact.run(flags=["-m", "local/bad.gguf"]), 1, "whole GGUF file")
