"""Check that iop-generate gives the same greedy tokens as transformers, in f32, on a published checkpoint."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "The history of the transistor begins"
NEW_TOKENS = 64


@torch.no_grad()
def greedy(folder, prompt):
    """Without generate(), which would apply the checkpoint's own penalties and stop tokens."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = list(prompt)
    for _ in range(NEW_TOKENS):
        logits = model(torch.tensor([tokens])).logits[0]
        tokens.append(int(logits[-1].argmax()))
    return tokens[len(prompt) :], logits


def run_engine(program, folder, prompt, backend):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "logits"
        command = [program, folder, "--tokens", ",".join(map(str, prompt)), "--max-new", str(NEW_TOKENS)]
        printed = subprocess.check_output([*command, "--logits", path, "--backend", backend], text=True)
        logits = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.float32)
    return [int(token) for token in printed.split(",")], logits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of iop-generate")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a name on the hub")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()

    folder = options.model
    if not Path(folder).is_dir():
        folder = snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.encode(PROMPT)
    found, found_logits = run_engine(options.program, folder, prompt, options.backend)
    expected, expected_logits = greedy(folder, prompt)
    print(PROMPT + tokenizer.decode(found))
    if found != expected:
        sys.exit(f"the tokens differ:\niop-generate: {found}\ntransformers: {expected}")
    error = (found_logits - expected_logits.flatten()).abs().max()
    print(f"{options.model}: all {NEW_TOKENS} tokens agree; the logits differ by at most {error:.2g}")


if __name__ == "__main__":
    main()
