import os

# The baselines load ONNX Runtime themselves, so hitproof does not get to turn this off for them.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
