"""ONNX Runtime: its sessions, the CPU back end, and the encoder that cloning uses."""
