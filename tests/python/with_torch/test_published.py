"""A published checkpoint, which is downloaded, and the programs that take one."""

import subprocess
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import inferop

from ..cases import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(program, *arguments, typed=""):
    command = [sys.executable, ROOT / program, *arguments]
    return subprocess.run(command, input=typed, capture_output=True, text=True, check=False)


def test_greedy_tokens_in_f32():
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompts = ["The history of the transistor begins", "To bake bread at home, you will need flour, water and"]
    batches = [tokenizer(texts, return_tensors="pt", padding=True) for texts in (prompts[:1], prompts)]

    def generate():
        return [
            model.generate(**batch, do_sample=False, min_new_tokens=48, max_new_tokens=48).tolist() for batch in batches
        ]

    expected = generate()
    assert list(inferop.accelerate(model).left.values()) == [["model.embed_tokens"]]
    assert generate() == expected


def test_chat_answers_with_the_whole_conversation():
    questions = ["What is the capital of France?", "Which river flows through it?"]
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    inferop.accelerate(model, quantize="int8")
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**prompt, max_new_tokens=16)[0, prompt["input_ids"].shape[1] :]
        messages.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)})
    done = run("examples/chat.py", MODEL, "--quantize", "int8", "--max-new", "16", typed="\n".join(questions))
    assert done.returncode == 0, done.stderr
    assert done.stdout == "".join(message["content"] + "\n" for message in messages[1::2])
    assert "Paris" in done.stdout and "linear, int8" in done.stderr


def test_chat_with_a_folder_that_is_no_model(tmp_path):
    done = run("examples/chat.py", tmp_path)
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith(f"cannot load {tmp_path}")


def test_measuring():
    tiny = ["--model", ROOT / "tests/conformance/models/llama", "--prompt", "8", "--new", "2", "--quantize", "int8"]
    assert "inferop, int8" in run("bindings/python/tools/measure.py", "model", "--rounds", "1", *tiny).stdout
    assert "of PyTorch's time" in run("bindings/python/tools/measure.py", "overhead", "--rounds", "1").stdout
