"""Reads and judges what the GPU probe prints."""
