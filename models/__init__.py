"""The models and their training. Inputs and outputs are plain data: no database, Kafka or web dependency."""

import warnings

# PyG 2.8 applies torch.jit.script to two dataclasses at import. This package does not use them.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is (deprecated|not supported)")
