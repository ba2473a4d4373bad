"""Save transformers' token ids and fp32 logits for standard input. Arguments: model, output.

Also saves `samples` of the model's own, as many as a speech model has to calibrate on.
"""

import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

OPENINGS = "A Before Do Here I Most One People Since The They You"

if __name__ == "__main__":
    name, output = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = tokenizer(sys.stdin.read(), return_tensors="pt").input_ids
    first = torch.tensor([tokenizer.encode(word)[:1] for word in OPENINGS.split() * 4])
    torch.manual_seed(0)
    with torch.no_grad():
        logits = model(ids).logits
        samples = model.generate(first, do_sample=True, min_new_tokens=127, max_new_tokens=127)
    np.savez(output, ids=ids[0].numpy(), logits=logits[0].numpy(), samples=samples.numpy())
