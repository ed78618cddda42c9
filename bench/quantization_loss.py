"""Print what each weight format costs a published model: the KL divergence of its next-token distribution from f32."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

# The formats for each kind of activations. Products with fp8 always keep x as floats.
SETTINGS = {"float": ["int8", "fp8", "int4", "mxfp4"], "int8": ["int8", "int4", "mxfp4"]}


def log_probabilities(program: str, folder: str, tokens: list[int], *options: str) -> torch.Tensor:
    """One row for each token: the distribution of the next."""
    with tempfile.NamedTemporaryFile() as file:
        command = [program, folder, "--tokens", ",".join(map(str, tokens)), "--max-new", "1", "--logits", file.name]
        result = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
        if result.returncode:
            raise SystemExit(result.stderr.strip())
        logits = torch.frombuffer(bytearray(Path(file.name).read_bytes()), dtype=torch.float32)
    return logits.view(len(tokens), -1).double().log_softmax(-1)


def print_row(name: str, activations: str, found: torch.Tensor, exact: torch.Tensor, tokens: list[int]) -> None:
    divergence = (exact.exp() * (exact - found)).sum(-1).mean()
    agreement = (found.argmax(-1) == exact.argmax(-1)).double().mean()
    perplexity = (-found[range(len(tokens) - 1), tokens[1:]].mean()).exp()
    print(f"| {name} | {activations} | {divergence:.4f} | {agreement:.1%} | {perplexity:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of iop-generate")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a name on the hub")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE", help="default: LICENSE")
    parser.add_argument("--tokens", type=int, default=512, help="how much of the text is used")
    options = parser.parse_args()

    folder = options.model
    if not Path(folder).is_dir():
        folder = snapshot_download(folder, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    words = " ".join(options.text.read_text().split())
    tokens = AutoTokenizer.from_pretrained(folder).encode(words)[: options.tokens]
    exact = log_probabilities(options.program, folder, tokens)
    print("| weights | activations | KL divergence, nats | same top token | perplexity |\n|---|---|---|---|---|")
    print_row("as published", "float", exact, exact, tokens)
    for activations, formats in SETTINGS.items():
        for name in formats:
            found = log_probabilities(options.program, folder, tokens, "--quantize", name, "--activations", activations)
            print_row(name, activations, found, exact, tokens)


if __name__ == "__main__":
    main()
