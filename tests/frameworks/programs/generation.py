import json

import torch

from language_data import small_llama, texts

model = small_llama().cuda().eval()
prompts = torch.stack([text["input_ids"] for text in texts(2, 16)]).cuda()
ways = {
    "greedy": {},
    "sampled": {"do_sample": True, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.2},
    "beams": {"num_beams": 3, "early_stopping": True},
}
lengths = {
    name: model.generate(prompts, max_new_tokens=24, pad_token_id=0, **options).shape[1]
    for name, options in ways.items()
}
print(json.dumps(lengths))
