"""python -m peers.prepare_model SOURCE FOLDER LENGTH...

Leaves in FOLDER a link to the checkpoint, a prompt, and transformers' logits in f32 after each LENGTH of its tokens.
"""

import json
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

NEEDED_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
MOST_CHARACTERS = 16  # of a token, on average


def main(source: str, folder: Path, lengths: list[int]) -> None:
    checkpoint = source if Path(source).is_dir() else snapshot_download(source, allow_patterns=NEEDED_FILES)
    folder.mkdir(parents=True)
    (folder / "checkpoint").symlink_to(checkpoint)
    # Real text, which every Python has: activations and the loss from quantising are then those of real use.
    text = " ".join(" ".join(topics.values()).split())[: MOST_CHARACTERS * max(lengths)]
    tokens = AutoTokenizer.from_pretrained(checkpoint)(text).input_ids[: max(lengths)]
    (folder / "tokens.json").write_text(json.dumps(tokens))
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    with torch.inference_mode():
        logits = model(torch.tensor([tokens]), logits_to_keep=torch.tensor(lengths) - 1, use_cache=False).logits
    for length, row in zip(lengths, logits[0], strict=True):
        np.save(folder / f"logits-{length}.npy", row.numpy())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), [int(length) for length in sys.argv[3:]])
