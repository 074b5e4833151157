"""Downloads a small chat model from Hugging Face and converts it to GGUF for llama.cpp.

Usage: build_gguf.py OUTPUT_FILE

If the hub refuses the download with a 4xx status, this prints the reason, writes no file and exits with status 0.
Every other error is a failure.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError
from numpy.typing import NDArray

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILENAMES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def find_refusal(error: BaseException | None) -> HfHubHTTPError | None:
    """Returns the 4xx response in the cause chain of `error`. The client wraps some of them in a cache miss."""
    while error is not None:
        if isinstance(error, HfHubHTTPError) and error.response.is_client_error:
            return error
        error = error.__cause__
    return None


def add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, model_directory: Path) -> None:
    tokenizer = json.loads((model_directory / "tokenizer.json").read_bytes())
    token_ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(token_ids, key=token_ids.__getitem__)
    control_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    # Adds the merges, the special token ids and the chat template.
    gguf.SpecialVocab(model_directory, load_merges=True).add_to_gguf(writer, quiet=True)


def read_weights(tensor: LocalTensor) -> NDArray[np.float32]:
    assert tensor.dtype == "BF16", f"expected BF16 weights, got {tensor.dtype}"
    # NumPy has no bfloat16. It is the upper half of a float32.
    bits = tensor.mmap_bytes().view(np.uint16).astype(np.uint32) << 16
    return bits.view(np.float32).reshape(tensor.shape)


def interleave_rotary_rows(weights: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """RoPE pairs row i of a head with row i + head_size / 2 in the checkpoint, and adjacent rows in llama.cpp."""
    halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weights.shape)


def add_tensors(writer: gguf.GGUFWriter, model_directory: Path, config: dict[str, Any]) -> None:
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for checkpoint_name, tensor in SafetensorsLocal(model_directory / "model.safetensors").tensors.items():
        name = name_map.get_name(checkpoint_name, try_suffixes=[".weight"])
        assert name is not None, f"tensor {checkpoint_name} has no GGUF name"
        weights = read_weights(tensor)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weights = interleave_rotary_rows(weights, config["hidden_size"] // config["num_attention_heads"])
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, QUANTIZATION), raw_dtype=QUANTIZATION)


def convert_model(model_directory: Path, output_path: Path) -> None:
    config = json.loads((model_directory / "config.json").read_bytes())
    partial_path = output_path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial_path, "llama")
    add_hyperparameters(writer, config)
    add_tokenizer(writer, model_directory)
    add_tensors(writer, model_directory, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial_path.rename(output_path)


def main() -> None:
    output_path = Path(sys.argv[1])
    try:
        paths = [Path(hf_hub_download(REPOSITORY, filename)) for filename in FILENAMES]
    except Exception as error:
        refusal = find_refusal(error)
        if refusal is None:
            raise
        print(f"the hub refused the download of {REPOSITORY}: {refusal}")
        return
    convert_model(paths[0].parent, output_path)


if __name__ == "__main__":
    main()
