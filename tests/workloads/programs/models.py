"""Small PyTorch models and data sets."""

import time

import torch
from common import burn, repeat


def trainer(width, batch):
    """Returns a function that trains for one step."""
    model = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, 1))
    inputs, targets = torch.randn(batch, width), torch.randn(batch, 1)

    def step():
        model.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 1e-3 * weights.grad
        return loss.item()

    return step


class Samples(torch.utils.data.Dataset):
    """Each takes so many seconds to fetch from a server, and so many of CPU time to decode."""

    def __init__(self, *, fetch=0.0, decode=0.0):
        self._fetch, self._decode = fetch, decode

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(self._fetch)
        burn(self._decode)
        return torch.zeros(8)


def train_on(gpu, samples, until, *, workers, batch=32):
    """The GPU takes 1 ms for a sample. Returns the samples done."""
    batches = iter(torch.utils.data.DataLoader(samples, batch_size=batch, num_workers=workers))
    return batch * repeat(lambda: gpu.compute(len(next(batches)) / 1000), until)
