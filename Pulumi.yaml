name: fabricbench
description: From an empty Google Cloud project to a verdict on the GPU network
runtime:
  name: python
  options:
    virtualenv: .venv
