"""Write prompts with images, and what transformers' text models make of them: `python make_media.py MODELS FOLDER`.

MODELS must hold gemma4-shared-kv, and receives the tiny Qwen-VL checkpoints. The embeddings are random numbers.
"""

import copy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from casefile import BF16, normal, randomize
from make_models import SMALL, continue_greedily, save_model
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.gemma4 import modeling_gemma4

TEXT, IMAGE, AUDIO = 0, 1, 3
PLACEHOLDER = 96
NEW_TOKENS = 6
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "patch_size": 2, "out_hidden_size": 48}
QWEN_TEXT = SMALL | {"num_hidden_layers": 2, "num_key_value_heads": 2, "bos_token_id": None, "eos_token_id": None}
QWEN = {
    "qwen2.5-vl": {
        "model_type": "qwen2_5_vl", "vision_config": VISION | {"fullatt_block_indexes": [0]},
        "text_config": QWEN_TEXT | {"rope_theta": 100.0, "rope_scaling": {"type": "mrope", "mrope_section": [2, 2, 2]}},
    },
    "qwen3-vl": {
        "model_type": "qwen3_vl",
        "vision_config": VISION | {"num_position_embeddings": 4, "deepstack_visual_indexes": []},
        "text_config": QWEN_TEXT | {
            "num_hidden_layers": 3, "head_dim": 16, "rope_theta": 100.0,
            "rope_scaling": {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [4, 2, 2]},
        },
    },
}  # fmt: skip

# From ids and token types [1, length] to logits and hidden states.
Forward = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, Any]]


def token_types(*runs: tuple[int, int]) -> torch.Tensor:
    return torch.tensor([[kind for kind, count in runs for _ in range(count)]])


def embed(text_model: Any, ids: torch.Tensor, types: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    embeddings = text_model.embed_tokens(ids)
    embeddings[types != TEXT] = rows.float()
    return embeddings


def write(folder: Path, name: str, media: dict[str, torch.Tensor], forward: Forward) -> None:
    types = media["mm_token_type_ids"]
    ids = torch.where(types == TEXT, torch.randint(3, PLACEHOLDER, types.shape), PLACEHOLDER)
    length = ids.shape[1]
    for _ in range(NEW_TOKENS):
        logits, hidden_states = forward(ids, types)
        ids = torch.cat([ids, logits[:, -1:].argmax(-1)], dim=1)
        types = torch.cat([types, token_types((TEXT, 1))], dim=1)
    expected = {"prompt": ids[0, :length].int(), "continuation": ids[0, length:].int(), "logits": logits[0]}
    if hidden_states:
        expected["hidden_states"] = torch.stack([layer[0] for layer in hidden_states[:-1]], dim=1)
    (folder / name).mkdir(parents=True, exist_ok=True)
    save_file({key: tensor.contiguous() for key, tensor in media.items()}, folder / name / "media.safetensors")
    save_file(expected, folder / name / "expected.safetensors")


def write_gemma(models: Path, folder: Path) -> None:
    """The first image is longer than the window. Audio stays causal."""
    model = AutoModelForCausalLM.from_pretrained(
        models / "gemma4-shared-kv", dtype=torch.float32, attn_implementation="eager"
    )
    layout = token_types((TEXT, 5), (IMAGE, 11), (TEXT, 2), (AUDIO, 4), (IMAGE, 5), (TEXT, 4))
    rows = normal(int((layout != TEXT).sum()), model.config.hidden_size, dtype=BF16)

    def forward(ids: torch.Tensor, types: torch.Tensor) -> tuple[torch.Tensor, Any]:
        ids = torch.where(types == TEXT, ids, model.config.pad_token_id)
        embeddings = embed(model.model, ids, types, rows)
        images = modeling_gemma4.get_block_sequence_ids_for_mask(types, ids.device)
        result = model(
            inputs_embeds=embeddings,
            per_layer_inputs=model.model.get_per_layer_inputs(ids, None),
            attention_mask=modeling_gemma4.create_masks_for_vision_model(
                model.config, embeddings, None, None, None, images
            ),
            use_cache=False,
            output_hidden_states=True,
        )
        return result.logits, result.hidden_states

    write(folder, "gemma4-shared-kv", {"mm_token_type_ids": layout, "embeddings": rows}, forward)


def write_qwen(models: Path, folder: Path, name: str) -> None:
    config = AutoConfig.for_model(**copy.deepcopy(QWEN[name]))
    model = randomize(AutoModelForImageTextToText.from_config(config, attn_implementation="eager"), BF16)
    text_model = model.model.language_model
    layout = token_types((TEXT, 5), (IMAGE, 12), (TEXT, 3), (IMAGE, 6), (TEXT, 4))
    grids = torch.tensor([[1, 6, 8], [1, 6, 4]])  # of patches, 2 x 2 to a token
    media = {"mm_token_type_ids": layout, "embeddings": normal(18, config.text_config.hidden_size)}
    media["position_ids"] = model.model.get_rope_index(layout, layout, image_grid_thw=grids)[0]
    if name == "qwen3-vl":
        media["deepstack"] = normal(2, *media["embeddings"].shape, dtype=BF16)

    def forward(ids: torch.Tensor, types: torch.Tensor) -> tuple[torch.Tensor, Any]:
        deepstack = {}
        if "deepstack" in media:
            deepstack = {"visual_pos_masks": types != TEXT, "deepstack_visual_embeds": list(media["deepstack"].float())}
        result = text_model(
            inputs_embeds=embed(text_model, ids, types, media["embeddings"]),
            position_ids=model.model.get_rope_index(ids, types, image_grid_thw=grids)[0],
            use_cache=False,
            **deepstack,
        )
        return model.lm_head(result.last_hidden_state), None

    write(folder, name, media, forward)
    expected = continue_greedily(model, torch.randint(3, PLACEHOLDER, (37,)), 12)
    save_model(model, expected, models / name)


@torch.no_grad()
def main(models: Path, folder: Path) -> None:
    torch.manual_seed(1)
    write_gemma(models, folder)
    for name in QWEN:
        write_qwen(models, folder, name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
