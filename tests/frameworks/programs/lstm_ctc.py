import torch
from torch import nn


class Recognizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(80, 320, 3, batch_first=True, dropout=0.1, bidirectional=True)
        self.head = nn.Linear(640, 30)

    def forward(self, frames, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(frames, lengths, True, enforce_sorted=False)
        states, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0])
        return self.head(states).log_softmax(2)


model = Recognizer().cuda()
optimizer = torch.optim.Adam(model.parameters())
for step in range(10):
    lengths = 200 - torch.arange(8) * (step % 2)
    # cuDNN computes the loss for 32-bit labels, and PyTorch for others.
    labels = torch.randint(1, 30, (8 * 20,), dtype=(torch.int32, torch.int64)[step % 2]).cuda()
    scores = model(torch.randn(8, 200, 80).cuda(), lengths)
    counts = torch.full((8,), 20, dtype=torch.int32).cuda()
    loss = nn.functional.ctc_loss(scores, labels, lengths.int().cuda(), counts)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
