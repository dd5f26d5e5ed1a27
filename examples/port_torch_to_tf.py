"""Port a PyTorch model to a TensorFlow checkpoint, and check it in TensorFlow.

python examples/port_torch_to_tf.py
"""

import numpy as np
import tensorflow as tf
import torch
from torch import nn

import checkpoint_hub as ch

RULES = """
0.weight => conv/kernel | conv torch tf
4.weight => dense/kernel | dense torch tf
{0,4}.bias => {conv,dense}/bias
"""

model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 8))
ch.save(ch.port(model.state_dict(), RULES), "tf/model", format="tf-bundle")

weight = tf.train.load_checkpoint("tf/model").get_tensor


def in_tensorflow(images):
    features = tf.nn.relu(tf.nn.conv2d(images, weight("conv/kernel"), 1, "VALID") + weight("conv/bias"))
    return tf.reduce_mean(features, (1, 2)) @ weight("dense/kernel") + weight("dense/bias")


images = np.random.default_rng(0).standard_normal((2, 6, 6, 3), np.float32)
report = ch.check_forward(lambda x: model(torch.from_numpy(x).permute(0, 3, 1, 2)), in_tensorflow, images)
print(report)
assert report.ok
