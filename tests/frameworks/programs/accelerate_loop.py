import torch
from accelerate import Accelerator

from language_data import small_llama, texts

accelerator = Accelerator(mixed_precision="fp16")
model = small_llama()
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(texts(256), batch_size=4, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for batch in loader:
    loss = model(**batch).loss
    accelerator.backward(loss)
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    assert len(accelerator.gather(loss[None])) == accelerator.num_processes
    accelerator.save_state("saved")
