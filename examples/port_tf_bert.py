"""Port an original TensorFlow BERT to a folder that transformers loads.

python examples/port_tf_bert.py bert_model.ckpt bert_config.json out/
"""

import sys

from transformers import BertConfig, BertForPreTraining

import checkpoint_hub as ch

checkpoint, config_file, folder = sys.argv[1:]
config = BertConfig.from_json_file(config_file)
# The original's "gelu" is the tanh approximation, which transformers calls "gelu_new". No weight says so.
config.hidden_act = {"gelu": "gelu_new"}.get(config.hidden_act, config.hidden_act)
model = BertForPreTraining(config)
with ch.port(checkpoint, "tf-bert", target=model) as ported:
    ported.load_into(model)
model.save_pretrained(folder)
