"""Converting SmolLM2's published weights to the GGUF file that llama-server loads."""

import json
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def convert(target):
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    paths = [Path(hf_hub_download(REPOSITORY, name)) for name in files]
    config, tokenizer, chat = (json.loads(path.read_bytes()) for path in paths[:3])
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, tokenizer, config)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weights in _tensors(paths[3]):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # The published rows hold each head's rotary pairs in two halves, and llama.cpp wants them side by side.
            paired = numpy.arange(head_size).reshape(2, -1).T.ravel()
            weights = weights[(numpy.arange(0, len(weights), head_size)[:, None] + paired).ravel()]
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_network(writer, config):
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])


def _describe_tokenizer(writer, tokenizer, config):
    tokens = [token for token, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda entry: entry[1])]
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        types[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path):
    """A safetensors file is the length of its JSON index, that index, and the data."""
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = numpy.fromfile(file, numpy.uint8)
    index.pop("__metadata__", None)
    for name, entry in index.items():
        assert entry["dtype"] == "BF16"
        floats = gguf.dequantize(data[slice(*entry["data_offsets"])], gguf.GGMLQuantizationType.BF16)
        yield name, floats.reshape(entry["shape"])
