"""PyTorch weights, ONNX and StableHLO export, and parity checks."""
