"""The PyTorch training step of the Kubeflow and Airflow examples: a small network for scikit-learn's digits."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from npu_core.support.errors import InputError, require_extra
from npu_gate.demo import Trained

_EPOCHS, _BATCH, _LEARNING_RATE = 15, 32, 0.01
_EVALUATION_SAMPLES = 600


def train_digits(folder: str | Path) -> Trained:
    """Writes digits.pt2, with calibration.npz and evaluation.npz in PyTorch's own NCHW order."""
    require_extra("demo", "sklearn", "The PyTorch example")
    if find_spec("torch") is None:
        raise InputError("The PyTorch example trains with PyTorch 2.9 or later. Run: pip install torch")
    import torch  # type: ignore[import-not-found, unused-ignore]
    from sklearn.datasets import load_digits
    from torch import nn

    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
    held_out, seen = torch.randperm(len(labels)).tensor_split([_EVALUATION_SAMPLES])
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 2 * 2, 10)),
    )
    optimiser = torch.optim.Adam(model.parameters(), _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _EPOCHS)
    for _ in range(_EPOCHS):
        for batch in seen[torch.randperm(len(seen))].split(_BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
        schedule.step()

    Path(folder).mkdir(parents=True, exist_ok=True)
    trained = Trained(*(Path(folder, name) for name in ("digits.pt2", "calibration.npz", "evaluation.npz")))
    torch.export.save(torch.export.export(model.eval(), (images[:1].clone(),)), trained.model)
    for path, chosen in ((trained.calibration, seen), (trained.evaluation, held_out)):
        np.savez_compressed(path, x=images[chosen].numpy(), y=labels[chosen].numpy())
    return trained
