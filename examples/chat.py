"""Chat in the terminal with a model of transformers, accelerated by inferop. An empty line or Ctrl-D ends it."""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import inferop


def read_question() -> str:
    print("> ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--quantize", choices=["int8", "fp8", "int4", "mxfp4"])
    parser.add_argument("--max-new", type=int, default=512, help="the most tokens in an answer")
    options = parser.parse_args()

    try:
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {options.model}: {str(error).splitlines()[0]}")
    if not tokenizer.chat_template:
        sys.exit(f"{options.model} has no chat template: choose an instruction-tuned model")
    print(inferop.accelerate(model, quantize=options.quantize), file=sys.stderr)

    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    messages = []
    while question := read_question():
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**prompt, max_new_tokens=options.max_new, streamer=streamer)
        answer = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
