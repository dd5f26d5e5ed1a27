"""Port a Keras CNN to PyTorch: take the suggested rules, settle their one doubt, and check the result.

python examples/port_keras_to_torch.py
"""

import keras
import numpy as np
import torch
from keras import layers
from torch import nn

import checkpoint_hub as ch

original = keras.Sequential(
    [keras.Input((6, 6, 3)), layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Flatten(), layers.Dense(5)]
)
original.save_weights("cnn.weights.h5")
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, eps=1e-3), nn.Flatten(), nn.Linear(64, 5)).eval()
images = np.random.default_rng(0).standard_normal((2, 6, 6, 3), np.float32)


def check(rules):
    with ch.port("cnn.weights.h5", rules, target=model) as ported:
        ported.load_into(model)
    return ch.check_forward(original, lambda x: model(torch.from_numpy(x).permute(0, 3, 1, 2)), images)


rules = ch.suggest("cnn.weights.h5", model)
print(rules)
print("As suggested:", check(rules))

# Keras flattened the feature map as (h w c), and PyTorch flattens it as (c h w).
report = check(str(rules).replace("3.weight | T", "3.weight | (hw c=4) o -> o (c hw)"))
print("As edited:", report)
assert report.ok
