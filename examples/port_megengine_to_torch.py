"""Port a MegEngine ResNeXt to a PyTorch state dict, with neither framework installed.

python examples/port_megengine_to_torch.py tests/ports/megengine-resnext/{model.pkl,target.safetensors} out.pt

The second file is the freshly initialised PyTorch model. Only its names and shapes are used.
"""

import sys

import checkpoint_hub as ch

source, target, output = sys.argv[1:]
rules = ch.suggest(source, target)
print(rules)
if rules.doubts:
    sys.exit("Save these rules, settle their doubts, and pass them to `checkpoint-hub convert --rules`.")
with ch.port(source, rules, target) as ported:
    ch.save(ported, output)
