"""The GPU probe. It travels in the command that starts it, and needs PyTorch where it runs."""
