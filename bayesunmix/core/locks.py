"""The lock that serializes changes to process-wide state."""

import threading

# Python's warning filters and PyTensor's flags are process-wide. Both are modified and then restored
# while a raster is opened or a model is built.
global_state_lock = threading.RLock()
