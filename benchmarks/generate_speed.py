"""Tokens a second of `jt.generate` on GPT-2, beside transformers.

    python benchmarks/generate_speed.py [--rounds 3] [--peer-python PYTHON]

Each side greedily adds 64 tokens to a prompt of 16, after one such call to warm up. The time
includes reading the prompt.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

from sides import PEER_AT_ITS_BEST, compare

NAME, NEW, CALLS = "openai-community/gpt2", 64, 3
PROMPT = [*range(1000, 1016)]


def generator(side: str) -> Callable[[], Any]:
    """Loads GPT-2 for one side, and returns a function that generates the tokens once."""
    dtype = "bfloat16" if "bfloat16" in side else "float32"
    if side.startswith("transformers"):
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        peer = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype)
        options = {"max_new_tokens": NEW, "min_new_tokens": NEW, "do_sample": False}
        return torch.inference_mode()(lambda: peer.generate(torch.tensor([PROMPT]), **options))

    import jaxtutor as jt

    model, tokenizer = jt.load_pretrained(NAME, dtype=dtype)
    if "stream" in side:
        text = tokenizer.decode(PROMPT)
        return lambda: [*jt.stream(model, tokenizer, text, NEW, top_p=0.9, end_tokens=())]
    return lambda: jt.generate(model, PROMPT, NEW, temperature=0, end_tokens=()).tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has transformers")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        generate = generator(options.side)
        generate()
        start = time.perf_counter()
        for _ in range(CALLS):
            generate()
        print(CALLS * NEW / (time.perf_counter() - start))
    else:
        sides = {
            "transformers, float32": PEER_AT_ITS_BEST,
            "transformers, bfloat16": PEER_AT_ITS_BEST,
            "jt.generate, float32": {},
            "jt.generate, bfloat16": {},
            "jt.stream, float32, top-p": {},
        }
        compare(__file__, sides, options.rounds, options.peer_python)
